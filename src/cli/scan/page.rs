//! The text of a scan. Pure.

use std::collections::{BTreeMap, BTreeSet};

use clap::builder::styling::AnsiColor;
use jiff::Timestamp;

use super::{
    grounds::Verdict,
    inventory::{Inventory, OptIn, Way},
    rows::{Finding, Member, Row},
};
use crate::{
    cli::terminal::{Palette, printable},
    model::{ObjectKey, listed},
    settings::Common,
};

const WIDTH: usize = 80;

pub struct Page<'a> {
    pub inventory: &'a Inventory<'a>,
    pub rows: &'a [Row<'a>],
    /// What was scanned, in words that can end a sentence.
    pub place: &'a str,
    pub program: &'a str,
    pub cluster_flags: Vec<String>,
    pub wide: bool,
    pub palette: Palette,
}

/// A suggested command must reach the cluster that was scanned.
pub fn cluster_flags(common: &Common) -> Vec<String> {
    let kubeconfig = common.kubeconfig.iter().map(|path| ("kubeconfig", path.display().to_string()));
    let named =
        [("context", common.context.as_slice()), ("as", common.as_user.as_slice()), ("as-group", &common.as_group)];
    let flags =
        kubeconfig.chain(named.into_iter().flat_map(|(flag, values)| values.iter().map(move |it| (flag, it.clone()))));
    flags.map(|(flag, value)| format!("--{flag}={}", shlex::try_quote(&value).unwrap_or_default())).collect()
}

impl Page<'_> {
    pub fn render(&self) -> String {
        let shown = |verdict: fn(Verdict) -> bool| self.rows.iter().filter(move |row| verdict(row.verdict));
        let mut sections: Vec<String> = shown(|verdict| verdict > Verdict::Fresh).map(|row| self.row(row)).collect();
        sections.extend([
            shown(|verdict| verdict == Verdict::Fresh).filter(|_| self.wide).map(|row| self.row(row)).collect(),
            self.notes("Not ready, and so perhaps not running on the present data:", &self.not_ready()),
            self.notes("Opt-ins that do nothing:", &self.inventory.idle),
            self.notes("Not seen:", &[&self.inventory.unseen[..], &self.inventory.asides].concat()),
            self.totals(),
            self.restarts(),
            self.opt_ins(),
        ]);
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }

    fn paragraph(&self, head: &str, text: &str) -> String {
        Palette { width: self.palette.width.or(Some(WIDTH)), ..self.palette }.paragraph(head, text)
    }

    fn row(&self, row: &Row<'_>) -> String {
        let colour = match row.verdict {
            Verdict::Stale | Verdict::Likely => AnsiColor::Red,
            Verdict::Unknown => AnsiColor::Yellow,
            Verdict::Fresh => AnsiColor::Green,
        };
        let verdict = self.palette.paint(colour.on_default(), &format!("{:9}", word(row.verdict)));
        let all: Option<usize> = row.members.iter().map(|member| member.workload.pods.as_ref().map(Vec::len)).sum();
        let pods = match all {
            None => "its pods cannot be listed".into(),
            Some(all) if row.pods.is_empty() => count(all, "pod"),
            Some(all) => format!("{} of {}", row.pods.len(), count(all, "pod")),
        };
        let name = self.palette.bold(&printable(&format!("{} {}/{}", row.kind.kind, row.namespace, row.name)));
        let mut text =
            self.paragraph(&verdict, &format!("{name}: {pods}, {}opted in", if row.opted_in { "" } else { "not " }));
        for finding in &row.findings {
            text += &self.finding(finding);
        }
        for note in &row.notes {
            text += &self.paragraph("  ", &printable(note));
        }
        text
    }

    fn not_ready(&self) -> Vec<String> {
        let rows = self.rows.iter().filter(|row| !row.not_ready.is_empty());
        rows.map(|row| format!("{} {}/{}: {}", row.kind.kind, row.namespace, row.name, listed(&row.not_ready)))
            .collect()
    }

    fn finding(&self, finding: &Finding<'_>) -> String {
        let date = |date: Timestamp| date.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
        let used = if finding.never_refreshed {
            "at start (environment or subPath), and never refreshed"
        } else {
            "as files, which the application may reread"
        };
        let mut lines = vec![("read", used.to_owned())];
        if let Some(written) = finding.written {
            lines.extend([("written", date(written)), ("pod created", date(finding.pod_created))]);
        }
        lines.push(("pods", if self.wide { finding.pods.join(", ") } else { listed(&finding.pods) }));
        let head = self.paragraph("  ", &format!("{}: {}", printable(&finding.source.to_string()), finding.why));
        lines.iter().fold(head, |text, (label, line)| text + &self.paragraph(&format!("    {label:13}"), line))
    }

    fn notes(&self, heading: &str, notes: &[String]) -> String {
        self.section(heading, notes.iter().map(|note| self.paragraph("  ", &printable(note))).collect())
    }

    fn section(&self, heading: &str, body: String) -> String {
        if body.is_empty() { body } else { self.paragraph("", &self.palette.bold(heading)) + &body }
    }

    fn totals(&self) -> String {
        let members = || self.rows.iter().flat_map(|row| &row.members);
        let each =
            [Verdict::Stale, Verdict::Likely, Verdict::Unknown, Verdict::Fresh].into_iter().filter_map(|verdict| {
                let found = members().filter(|member| member.verdict == verdict).count();
                (found > 0).then(|| format!("{found} {}", word(verdict)))
            });
        let text = match members().count() {
            0 => format!("No workloads{}.", self.place),
            all => format!("{}{}: {}.", count(all, "workload"), self.place, listed(each)),
        };
        self.paragraph("", &text)
    }

    /// Whoever asks about a source wants every doubt ended. Otherwise a mere doubt is not worth a restart.
    fn advises_restart(&self, member: &Member<'_>) -> bool {
        let least = if self.inventory.focus.sources.is_empty() { Verdict::Likely } else { Verdict::Unknown };
        member.verdict >= least && member.gains_by_restart && !matches!(member.workload.way, Way::Never(_))
    }

    fn restarts(&self) -> String {
        let mut objects = Vec::new();
        for row in self.rows {
            let behind: Vec<_> =
                row.members.iter().filter(|member| self.advises_restart(member)).map(|it| it.workload).collect();
            // An owner stands for its workloads only where that restarts no fresh one.
            if behind.len() == row.members.len() && behind.iter().all(|workload| workload.annotated == workload.top) {
                objects.push((row.namespace, &behind[0].top, behind.iter().any(|it| it.way == Way::Evict)));
            } else {
                objects
                    .extend(behind.iter().map(|workload| (row.namespace, &workload.key, workload.way == Way::Evict)));
            }
        }
        let command = |(namespace, key, evicts)| {
            let way = if evicts { "--strategy evict" } else { "--wait" };
            self.command(self.program, "restart", [spelt(key), format!("-n {namespace} {way}")])
        };
        self.section("To replace these pods:", objects.into_iter().map(command).collect())
    }

    fn opt_ins(&self) -> String {
        let mut annotated_objects: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for member in self.rows.iter().flat_map(|row| &row.members) {
            let workload = member.workload;
            if self.advises_restart(member) && workload.opt_in == OptIn::No {
                annotated_objects.entry(&workload.key.namespace).or_default().insert(spelt(&workload.annotated));
            }
        }
        if annotated_objects.is_empty() && !self.inventory.has_controller && !self.restarts().is_empty() {
            return self.paragraph("", "They are opted in, but no controller was found to do that at each change.");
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

fn word(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
