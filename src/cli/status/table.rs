//! The output of `status`. Pure.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;

use super::Args;
use crate::{
    cli::{
        output::Format,
        terminal::{self, Palette, printable},
    },
    model::{Reason, State, listed, show_duration},
    report::TargetView,
};

const HEADING: [&str; 9] = ["NAMESPACE", "TARGET", "STATE", "REASON", "CAUSE", "AGE", "PATH", "STALE PODS", "MESSAGE"];
/// The columns from here on are for `-o wide`.
const FIRST_WIDE: usize = 6;
/// The least width of each column while rows come one by one, so that they stay in place.
const STEADY_WIDTHS: [usize; 9] = [0, 0, 8, 17, 32, 6, 0, 0, 0];

/// With the rows that were shown `before`, it gives only what has changed.
pub fn render(
    rows: &[TargetView],
    before: Option<&[TargetView]>,
    args: &Args,
    palette: Palette,
    now: Timestamp,
) -> Result<String> {
    let essence = |row: &TargetView| {
        let stale_pods = if args.output.format != Format::Text { row.stale_pods.clone() } else { Vec::new() };
        TargetView {
            message: String::new(),
            since: None,
            stale_pods,
            stale_because: BTreeMap::new(),
            history: Vec::new(),
            ..row.clone()
        }
    };
    let mut shown: BTreeMap<&str, Vec<TargetView>> = BTreeMap::new();
    for row in before.into_iter().flatten() {
        shown.entry(&row.name).or_default().push(essence(row));
    }
    let is_new = |row: &TargetView| shown.get(&*row.name).is_none_or(|shown| !shown.contains(&essence(row)));
    if before.is_some_and(|before| before.len() == rows.len()) && !rows.iter().any(is_new) {
        return Ok(String::new());
    }
    // Whoever follows a problem is also told of its end.
    let was_a_problem = |row: &TargetView| {
        shown.get(&*row.name).into_iter().flatten().any(|it| it.state != State::Current && it.object() == row.object())
    };
    let rows: Vec<&TargetView> =
        rows.iter().filter(|row| !args.problems || row.state != State::Current || was_a_problem(row)).collect();
    let format = args.output.format;
    if format.is_document() {
        let separator = if args.watch && format == Format::Yaml { "---\n" } else { "" };
        return Ok(format!("{separator}{}", format.document(&rows)?));
    }
    let lines = lines(&rows, args, palette, now);
    let mut text = String::new();
    if before.is_none_or(<[TargetView]>::is_empty) && !rows.is_empty() {
        text += &lines[0];
    }
    for (_, line) in rows.iter().zip(&lines[1..]).filter(|(row, _)| is_new(row)) {
        text += line;
    }
    Ok(text + &notes(rows.into_iter().filter(|row| is_new(row)), args, palette, now))
}

/// What the columns leave out and the reader needs. The targets of a namespace that share a sentence share a line.
fn notes<'a>(rows: impl Iterator<Item = &'a TargetView>, args: &Args, palette: Palette, now: Timestamp) -> String {
    let mut notes: BTreeMap<(&str, String), Vec<String>> = BTreeMap::new();
    for row in rows {
        let mut sentences = Vec::from_iter(row.certificate.as_ref().map(|certificate| certificate.describe(now)));
        // A wait that follows a change always begins with this reason.
        let is_routine = args.waiting.wait && row.reason == Reason::Unconfirmed;
        // `-o wide` has the message in a column.
        if (row.reason.needs_a_look() && !is_routine || args.problems)
            && args.output.format == Format::Text
            && !row.message.is_empty()
        {
            sentences.push(printable(&row.message));
        }
        for sentence in sentences {
            notes.entry((&row.namespace, sentence)).or_default().push(row.object().typed());
        }
    }
    let note = |((namespace, sentence), targets): ((&str, String), Vec<String>)| {
        let namespace = if args.selection.objects.within.all { format!("{namespace} ") } else { String::new() };
        palette.paragraph("", &format!("{namespace}{}: {sentence}", listed(targets)))
    };
    notes.into_iter().map(note).collect()
}

/// The closing line, such as `3 targets: 2 Current, 1 Held`.
pub fn counts(rows: &[TargetView]) -> String {
    let mut counts: BTreeMap<State, usize> = BTreeMap::new();
    for row in rows {
        *counts.entry(row.state).or_default() += 1;
    }
    let each: Vec<String> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
    format!("{}: {}\n", terminal::count(rows.len(), "target"), each.join(", "))
}

/// The heading, and then a line for each row.
fn lines(rows: &[&TargetView], args: &Args, palette: Palette, now: Timestamp) -> Vec<String> {
    let mut rows_of_object = BTreeMap::new();
    for row in rows {
        *rows_of_object.entry(row.object()).or_insert(0) += 1;
    }
    let mut table = vec![HEADING.map(String::from)];
    table.extend(rows.iter().map(|row| cells(row, rows_of_object[&row.object()], palette, now)));
    if args.watch || args.waiting.wait {
        table.push(STEADY_WIDTHS.map(|width| " ".repeat(width)));
    }
    let wanted = usize::from(!args.selection.objects.within.all)..if args.output.format != Format::Text {
        HEADING.len()
    } else {
        FIRST_WIDE
    };
    terminal::columns(&table.iter().map(|cells| cells[wanted.clone()].to_vec()).collect::<Vec<_>>())
}

/// The components of one owner are told apart by a workload's name.
fn cells(row: &TargetView, rows_of_object: usize, palette: Palette, now: Timestamp) -> [String; 9] {
    let mut target = row.object().typed();
    if rows_of_object > 1 {
        let workload = row.workloads.first().and_then(|workload| workload.rsplit('/').next());
        target = format!("{target}:{}", workload.unwrap_or_default());
    }
    let age = |since| show_duration(Duration::from_secs(now.duration_since(since).as_secs().max(0).unsigned_abs()));
    [
        row.namespace.clone(),
        target,
        palette.state(row.state),
        row.reason.to_string(),
        printable(&listed(&row.cause)),
        row.since.map(age).unwrap_or_default(),
        row.path.clone(),
        listed(&row.stale_pods),
        printable(&row.message),
    ]
    .map(|text| if text.is_empty() { "-".into() } else { text })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::model::GroupKind;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        args: Args,
    }

    fn sample() -> Vec<TargetView> {
        let current = TargetView {
            namespace: "shop".into(),
            kind: GroupKind::new("apps", "Deployment"),
            name: "web".into(),
            path: "spec.template.metadata.annotations".into(),
            workloads: vec!["Deployment/web".into()],
            state: State::Current,
            reason: Reason::UpToDate,
            message: String::new(),
            cause: Vec::new(),
            stale_pods: Vec::new(),
            stale_because: Default::default(),
            since: None,
            certificate: None,
            history: Vec::new(),
        };
        let held = TargetView {
            name: "checkout".into(),
            workloads: vec!["Deployment/checkout".into()],
            state: State::Held,
            reason: Reason::Window,
            message: "its window is closed until 1970-01-01T22:00:00Z".into(),
            cause: vec!["Secret/db".into()],
            stale_pods: vec!["checkout-a".into(), "checkout-b".into()],
            since: Some(Timestamp::UNIX_EPOCH),
            ..current.clone()
        };
        vec![held, current]
    }

    fn shown(flags: &[&str], rows: &[TargetView], before: Option<&[TargetView]>) -> String {
        let args = Flags::parse_from(["status"].iter().chain(flags)).args;
        render(rows, before, &args, Palette { colour: false, width: None }, Timestamp::from_second(330).unwrap())
            .unwrap()
    }

    #[test]
    fn formats() {
        let all = [&[][..], &["-A", "-o", "wide"], &["-o", "json"], &["-o", "yaml"]]
            .map(|flags| shown(flags, &sample(), None));
        insta::assert_snapshot!(all.join("\n"));
    }

    #[test]
    fn problems_leave_out_what_is_current_until_it_has_been_one() {
        let mut rows = sample();
        let problems = shown(&["--problems"], &rows, None);
        assert!(problems.contains("checkout: its window is closed") && !problems.contains("web"), "{problems}");
        assert_eq!(counts(&rows), "2 targets: 1 Current, 1 Held\n");
        (rows[0].state, rows[0].reason) = (State::Current, Reason::UpToDate);
        assert_eq!(shown(&["--problems"], &rows, None), "");
        assert!(shown(&["--problems", "-w"], &rows, Some(&sample())).starts_with("deployment/checkout   Current"));
    }

    #[test]
    fn a_watch_prints_only_what_has_changed() {
        let mut rows = sample();
        assert_eq!(shown(&["-w"], &rows, Some(&sample())), "");
        (rows[1].state, rows[1].reason) = (State::Pending, Reason::Delay);
        assert_eq!(
            shown(&["-w"], &rows, Some(&sample())),
            format!("{:22}{:11}{:20}{:35}-\n", "deployment/web", "Pending", "Delay", "-")
        );
    }
}
