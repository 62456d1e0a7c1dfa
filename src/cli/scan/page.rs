//! The text of a scan. Pure.

use std::collections::{BTreeMap, BTreeSet};

use clap::builder::styling::AnsiColor;
use jiff::Timestamp;

use super::{
    copies::SourceCopy,
    inventory::{Inventory, OptInState, RestartAdvice},
    objections::Verdict,
    rows::{RowWorkload, ScanRow, SourceFinding},
};
use crate::{
    cli::{
        output::Format,
        terminal::{self, Palette, count, printable},
    },
    config::settings::Common,
    model::{ObjectKey, listed},
};

const WIDTH: usize = 80;
/// Without `-o wide`, a section of notes ends after this many.
const MOST_NOTES: usize = 5;

pub struct ScanPage<'a> {
    pub inventory: &'a Inventory<'a>,
    pub rows: &'a [ScanRow<'a>],
    pub copies: &'a [SourceCopy],
    pub cluster_flags: Vec<String>,
    pub wide: bool,
    pub palette: Palette,
}

/// A suggested command must reach the cluster that was scanned.
fn cluster_flags(common: &Common) -> Vec<String> {
    let kubeconfig = common.kubeconfig.iter().map(|path| ("kubeconfig", path.display().to_string()));
    let named =
        [("context", common.context.as_slice()), ("as", common.as_user.as_slice()), ("as-group", &common.as_group)];
    let flags =
        kubeconfig.chain(named.into_iter().flat_map(|(flag, values)| values.iter().map(move |it| (flag, it.clone()))));
    flags.map(|(flag, value)| format!("--{flag}={}", shlex::try_quote(&value).unwrap_or_default())).collect()
}

impl<'a> ScanPage<'a> {
    pub fn new(
        inventory: &'a Inventory<'a>,
        rows: &'a [ScanRow<'a>],
        copies: &'a [SourceCopy],
        common: &Common,
        format: Format,
    ) -> Self {
        let (wide, palette) = (format == Format::Wide, Palette::for_stdout());
        Self { inventory, rows, copies, cluster_flags: cluster_flags(common), wide, palette }
    }

    pub fn render(&self) -> String {
        let behind = self.rows.iter().filter(|row| row.verdict > Verdict::Fresh);
        let mut sections = vec![self.copies.iter().map(|copy| self.copy(copy)).collect::<String>()];
        if self.wide {
            sections.extend(behind.map(|row| self.details(row)));
            let fresh = self.rows.iter().filter(|row| row.verdict == Verdict::Fresh);
            sections.push(fresh.map(|row| self.details(row)).collect());
        } else {
            sections.push(behind.map(|row| self.line(row)).collect());
        }
        sections.extend([
            self.totals(),
            self.notes("Not ready, and so perhaps not running on the present data:", &self.not_ready()),
            self.notes("Opt-ins that do nothing:", &self.inventory.idle),
            self.notes("Not seen:", &[&self.inventory.unseen[..], &self.inventory.asides].concat()),
            if self.wide { String::new() } else { self.section("Before you restart:", self.items(&self.cautions())) },
            self.restarts(),
            self.opt_ins(),
        ]);
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }

    fn paragraph(&self, head: &str, text: &str) -> String {
        Palette { width: self.palette.width.or(Some(WIDTH)), ..self.palette }.paragraph(head, text)
    }

    fn verdict(&self, verdict: Verdict) -> String {
        let colour = match verdict {
            Verdict::Stale | Verdict::Likely => AnsiColor::Red,
            Verdict::Unknown => AnsiColor::Yellow,
            Verdict::Fresh => AnsiColor::Green,
        };
        self.palette.paint(colour.on_default(), &format!("{:9}", word(verdict)))
    }

    fn copy(&self, copy: &SourceCopy) -> String {
        let name = self.palette.bold(&printable(&copy.object().to_string()));
        let mut text = self.paragraph(&self.verdict(copy.verdict), &format!("{name}: {}", printable(&copy.why)));
        if let Some(written) = copy.written {
            text += &self.labelled("written", &date(written));
        }
        if copy.source.is_some() {
            let holders = if copy.workloads.is_empty() { "nothing".into() } else { self.listed(&copy.workloads) };
            text += &self.labelled("held by", &printable(&holders));
        }
        text
    }

    /// The row's name, and how many of its pods are in doubt.
    fn headline(&self, row: &ScanRow<'_>) -> String {
        let all: Option<usize> = row.members.iter().map(|member| member.workload.pods.as_ref().map(Vec::len)).sum();
        let pods = match all {
            None => "its pods cannot be listed".into(),
            Some(_) if row.pods.is_empty() && row.verdict > Verdict::Fresh => "its new pods are still to come".into(),
            Some(all) if row.pods.is_empty() => count(all, "pod"),
            Some(all) => format!("{} of {}", row.pods.len(), count(all, "pod")),
        };
        format!(
            "{}: {pods}",
            self.palette.bold(&printable(&format!("{} {}/{}", row.kind.kind, row.namespace, row.name)))
        )
    }

    /// The line is never wrapped, so that it can be counted and searched.
    fn line(&self, row: &ScanRow<'_>) -> String {
        let mut line = self.verdict(row.verdict) + &self.headline(row);
        if let Some(worst) = row.findings.first() {
            line += &format!(", {}", printable(&worst.source.to_string()));
            if row.sources.len() > 1 {
                line += &format!(" and {} more", row.sources.len() - 1);
            }
            // The other verdicts say why by themselves.
            if worst.verdict == Verdict::Unknown {
                line += &format!(": {}", worst.why);
            }
        }
        line + "\n"
    }

    fn details(&self, row: &ScanRow<'_>) -> String {
        let headline = format!("{}, {}opted in", self.headline(row), if row.opted_in { "" } else { "not " });
        let mut text = self.paragraph(&self.verdict(row.verdict), &headline);
        for finding in &row.findings {
            text += &self.finding(finding);
        }
        for source in &row.left_out {
            text +=
                &self.paragraph("  ", &printable(&format!("{source}: left out, as the pods are said to reread it")));
        }
        for note in &row.notes {
            text += &self.paragraph("  ", &printable(note));
        }
        text
    }

    /// What a restart would lose, and what to do where none is advised. `-o wide` has both in the rows.
    /// A halt concerns many workloads alike, so those that share a caution share a paragraph.
    fn cautions(&self) -> Vec<String> {
        let mut cautions: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for member in self.rows.iter().flat_map(|row| &row.members).filter(|member| member.gains_by_restart) {
            let caution = match (&member.workload.advice, &member.workload.loss) {
                (RestartAdvice::Never(instead), _) => instead,
                (_, Some(loss)) if self.advises_restart(member) => loss,
                _ => continue,
            };
            cautions.entry(caution).or_default().push(member.workload.key.to_string());
        }
        let paragraph = |(caution, workloads): (&str, Vec<String>)| {
            format!("{}{}: {caution}", if workloads.len() > 1 { "Each of " } else { "" }, workloads.join(", "))
        };
        cautions.into_iter().map(paragraph).collect()
    }

    fn labelled(&self, label: &str, text: &str) -> String {
        self.paragraph(&format!("    {label:13}"), text)
    }

    fn listed(&self, names: &[impl ToString]) -> String {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        if self.wide { names.join(", ") } else { listed(names) }
    }

    fn not_ready(&self) -> Vec<String> {
        let rows = self.rows.iter().filter(|row| !row.not_ready.is_empty());
        rows.map(|row| format!("{} {}/{}: {}", row.kind.kind, row.namespace, row.name, listed(&row.not_ready)))
            .collect()
    }

    fn finding(&self, finding: &SourceFinding<'_>) -> String {
        let used = if finding.never_refreshed {
            "at start (environment or subPath), and never refreshed"
        } else {
            "as files, which the application may reread"
        };
        let mut lines = vec![("read", used.to_owned())];
        if let Some(written) = finding.written {
            lines.extend([("written", date(written)), ("pod created", date(finding.pod_created))]);
        }
        lines.push(("pods", finding.pods.join(", ")));
        let head = self.paragraph("  ", &format!("{}: {}", printable(&finding.source.to_string()), finding.why));
        lines.iter().fold(head, |text, (label, line)| text + &self.labelled(label, line))
    }

    fn notes(&self, heading: &str, notes: &[String]) -> String {
        let shown = if self.wide { notes.len() } else { notes.len().min(MOST_NOTES) };
        let mut body = self.items(&notes[..shown]);
        if shown < notes.len() {
            body += &format!("  and {} more, which -o wide lists\n", notes.len() - shown);
        }
        self.section(heading, body)
    }

    fn items(&self, notes: &[String]) -> String {
        notes.iter().map(|note| self.paragraph("  ", &printable(note))).collect()
    }

    fn section(&self, heading: &str, body: String) -> String {
        if body.is_empty() { body } else { self.paragraph("", &self.palette.bold(heading)) + &body }
    }

    fn totals(&self) -> String {
        let members = || self.rows.iter().flat_map(|row| &row.members);
        let (left_out, mut each) = (members().filter(|member| member.is_left_out).count(), Vec::new());
        for verdict in [Verdict::Stale, Verdict::Likely, Verdict::Unknown, Verdict::Fresh] {
            let found = members().filter(|member| member.verdict == verdict && !member.is_left_out).count();
            if found > 0 {
                let what = if verdict == Verdict::Likely { "likely stale".into() } else { word(verdict) };
                each.push(format!("{found} {what}"));
            }
        }
        if left_out > 0 {
            each.push(format!("{left_out} left out for rereading their files"));
        }
        let suffix = self.inventory.namespace.as_ref().map(|it| format!(" in namespace {it}")).unwrap_or_default();
        let text = match members().count() {
            0 => format!("No workloads{suffix}."),
            all => format!("{}{suffix}: {}.", count(all, "workload"), each.join(", ")),
        };
        self.paragraph("", &(text + &self.rotation() + self.conclusion()))
    }

    /// The sentences on whether the old value may be revoked, each after a space.
    fn rotation(&self) -> String {
        let (put_back, others): (Vec<_>, Vec<_>) = self.copies.iter().partition(|copy| copy.is_put_back);
        let copies_with = |verdict| others.iter().filter(|copy| copy.verdict == verdict).count();
        let mut text = String::new();
        if copies_with(Verdict::Stale) > 0 {
            let places = count(copies_with(Verdict::Stale), "place");
            text += &format!(" The old value is still in {places}. Replace it there, and then run this again.");
        }
        if copies_with(Verdict::Unknown) > 0 && self.inventory.search.is_none() {
            text += &format!(
                " No rotation was seen for {}. If there was one, prove it with --old-value-file, or widen --since.",
                count(copies_with(Verdict::Unknown), "source")
            );
        }
        if !put_back.is_empty() {
            text += &format!(
                " Do not revoke: an earlier value is in use again in {}, and no restart changes that. \
                 Write a new value, and then run this again.",
                printable(&listed(put_back.iter().map(|copy| copy.object())))
            );
        }
        text
    }

    /// The answer to a question about a source or a value, in so many words.
    fn conclusion(&self) -> &'static str {
        let verdicts = self.copies.iter().map(|copy| copy.verdict).chain(self.rows.iter().map(|row| row.verdict));
        let is_in_doubt = verdicts.max() > Some(Verdict::Fresh) || !self.inventory.unseen.is_empty();
        let is_searched = self.inventory.search.is_some();
        if self.copies.is_empty() && !is_searched || self.copies.iter().any(|copy| copy.is_put_back) {
            ""
        } else if is_in_doubt {
            " Do not revoke the old value yet."
        } else if is_searched {
            " Nothing that was searched holds the old value."
        } else {
            " To find the old value where it was pasted under another name, add --old-value-file."
        }
    }

    /// Whoever asks about a source wants every doubt ended. Otherwise a mere doubt is not worth a restart.
    fn advises_restart(&self, member: &RowWorkload<'_>) -> bool {
        let least = if self.copies.is_empty() { Verdict::Likely } else { Verdict::Unknown };
        member.verdict >= least && member.gains_by_restart && !matches!(member.workload.advice, RestartAdvice::Never(_))
    }

    fn restarts(&self) -> String {
        let mut objects = Vec::new();
        for row in self.rows {
            let behind: Vec<_> =
                row.members.iter().filter(|member| self.advises_restart(member)).map(|it| it.workload).collect();
            // An owner stands for its workloads only where that restarts no fresh one.
            if behind.len() == row.members.len() && behind.iter().all(|workload| workload.annotated == workload.top) {
                objects.push((
                    row.namespace,
                    &behind[0].top,
                    behind.iter().any(|it| it.advice == RestartAdvice::Evict),
                ));
            } else {
                objects.extend(
                    behind
                        .iter()
                        .map(|workload| (row.namespace, &workload.key, workload.advice == RestartAdvice::Evict)),
                );
            }
        }
        let command = |(namespace, key, evicts)| {
            let advice = if evicts { "--strategy evict" } else { "--wait" };
            self.command(terminal::program(), "restart", [spelt(key), format!("-n {namespace} {advice}")])
        };
        self.section("To replace these pods:", objects.into_iter().map(command).collect())
    }

    fn opt_ins(&self) -> String {
        let mut annotated_objects: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for member in self.rows.iter().flat_map(|row| &row.members) {
            let workload = member.workload;
            if self.advises_restart(member) && workload.opt_in == OptInState::No {
                annotated_objects.entry(&workload.key.namespace).or_default().insert(spelt(&workload.annotated));
            }
        }
        if annotated_objects.is_empty() && !self.inventory.has_controller && !self.restarts().is_empty() {
            return self.paragraph("", "They are opted in, but no controller is running to do that at each change.");
        }
        let annotation = format!("{}=true", self.inventory.auto_annotation);
        let command = |(namespace, objects): (&str, BTreeSet<String>)| {
            self.command(
                "kubectl",
                "annotate",
                objects.into_iter().chain([format!("-n {namespace}"), annotation.clone()]),
            )
        };
        let heading = if self.inventory.has_controller {
            "To have that done at each change:"
        } else {
            "To have that done at each change, install the controller and opt in:"
        };
        self.section(heading, annotated_objects.into_iter().map(command).collect())
    }

    /// A command line, broken into lines as a shell allows.
    fn command(&self, program: &str, verb: &str, args: impl IntoIterator<Item = String>) -> String {
        let words = args.into_iter().chain(self.cluster_flags.iter().cloned());
        let mut lines = vec![format!("  {program} {verb}")];
        for word in words {
            match lines.last_mut().filter(|line| line.len() + word.len() + "  \\".len() <= WIDTH) {
                Some(line) => *line += &format!(" {word}"),
                None => lines.push(format!("    {word}")),
            }
        }
        lines.join(" \\\n") + "\n"
    }
}

/// The object's name as kubectl takes it. A custom kind gets its group, since names such as Cluster are shared.
fn spelt(key: &ObjectKey) -> String {
    let kind = if key.kind.group.contains('.') { key.kind.to_string() } else { key.kind.kind.to_string() };
    format!("{}/{}", kind.to_lowercase(), key.name)
}

fn date(date: Timestamp) -> String {
    date.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

fn word(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}
