//! `status`: a table of targets, as the controller reports them.

mod choice;
mod table;

use std::{
    collections::BTreeSet,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;

use self::choice::{Choice, choose};
use super::{
    hazards,
    kube_context::{KubeContext, Namespaces},
    state::{ClusterState, POLL},
    subject::{self, TypedName},
    terminal::{self, Format, Palette, printable},
};
use crate::{
    api::Leader,
    config::settings::{Selector, Settings},
    model::{ObjectKey, Reason, State, listed, parse_duration},
    report::{CheckedTarget, Confirmation, TargetView},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader status -A --problems
  operator-reloader status -A secret/db   Every target of every copy
  kubectl apply -f secret.yaml && operator-reloader status deploy/web --wait")]
pub struct Args {
    /// Only these workloads, what these owners own, or what tracks these sources
    #[arg(value_name = "KIND/NAME", conflicts_with = "selector")]
    objects: Vec<String>,
    #[command(flatten)]
    within: Namespaces,
    /// Only the workloads that have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
    /// wide adds the path, the stale pods and the message
    #[arg(short, long, value_enum)]
    output: Option<Format>,
    /// Only the targets that are not Current, each with what to do
    #[arg(long)]
    problems: bool,
    /// Keep running, and print each target that changes
    #[arg(short, long, conflicts_with = "wait")]
    watch: bool,
    /// Show progress until every target is current; fail if one stalls, is halted or reverted, or the time runs out
    #[arg(long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let (started, names) = (Instant::now(), TypedName::parse_all(&args.objects)?);
    let context = KubeContext::connect(&settings.common, args.within.namespace.as_deref(), args.within.all).await?;
    let mut cluster_state = ClusterState::of_states(&context, settings, &names).await?;
    if let Some(obstacle) = &cluster_state.installed.obstacle {
        bail!("{obstacle}");
    }
    if !args.wait {
        let first = choose(&cluster_state, &names, args.selector.as_ref())?;
        let chosen: BTreeSet<_> = first.targets.iter().map(|target| target.view.object()).collect();
        cluster_state.catch_up(|target| chosen.contains(&target.view.object())).await?;
    }
    let (mut printer, mut round) = (Printer { args: &args, shown: None, warned: Vec::new() }, started);
    loop {
        let choice = choose(&cluster_state, &names, args.selector.as_ref())?;
        let is_late = started.elapsed() >= args.timeout;
        let verdict = if args.wait {
            verdict(&choice.targets, is_blind(&cluster_state, &choice, &args), is_late, |object| context.name(object))
        } else {
            None
        };
        // A source may have changed again since the survey that these states were checked against.
        if matches!(verdict, Some(Ok(()))) && !cluster_state.is_surveyed_since(round) {
            cluster_state.survey_again().await?;
            continue;
        }
        let mut warnings = [cluster_state.warnings(choice.targets.iter().copied()), choice.pending.clone()].concat();
        warnings.extend(losses(&cluster_state, &choice));
        if verdict.is_some() {
            warnings.extend(choice::uncovered_holders(&cluster_state, &choice).await);
            if cluster_state.installed.leader() == Leader::Hidden {
                warnings.push("cannot tell whether a controller runs, as you may not read its Lease".into());
            }
        }
        printer.print(&choice.targets, warnings, &context, verdict.is_some())?;
        match verdict {
            Some(verdict) => return verdict.map(|()| ExitCode::SUCCESS),
            None if !args.wait && (!args.watch || terminal::is_closed()) => return Ok(ExitCode::SUCCESS),
            None => {}
        }
        round = next_round(&mut cluster_state, started.checked_add(args.timeout).filter(|_| args.wait)).await?;
    }
}

/// Refreshes the state, and gives when it began to. A failure ends it only after `deadline`, but is told at once.
async fn next_round(cluster_state: &mut ClusterState, deadline: Option<Instant>) -> Result<Instant> {
    let (last_seen, mut has_warned) = (Timestamp::now(), false);
    loop {
        tokio::time::sleep(POLL).await;
        let round = Instant::now();
        match cluster_state.refresh().await {
            Ok(()) => {
                if has_warned {
                    terminal::note("The API server answers again.");
                }
                return Ok(round);
            }
            Err(error) if deadline.is_some_and(|deadline| deadline <= Instant::now()) => return Err(error),
            Err(_) if has_warned => {}
            Err(error) => {
                has_warned = true;
                terminal::warn(format!("the states above are from {last_seen:.0}, and may be out of date: {error:#}"));
            }
        }
    }
}

/// Whether a target or a change may be missing from the choice, or nothing would act on the next change.
fn is_blind(cluster_state: &ClusterState, choice: &Choice<'_>, args: &Args) -> bool {
    let may_miss_workloads =
        (args.objects.is_empty() || !choice.sources.is_empty()) && !cluster_state.gaps().is_empty();
    may_miss_workloads
        || choice.names_hidden_source
        || !choice.pending.is_empty()
        || cluster_state.installed.leader() == Leader::Stopped
}

/// The end of a wait. `None` while it is worth going on.
fn verdict(
    targets: &[&CheckedTarget],
    is_blind: bool,
    is_late: bool,
    name_of: impl Fn(&ObjectKey) -> String,
) -> Option<Result<()>> {
    let is_hopeless = |target: &CheckedTarget| match target.confirmation {
        Confirmation::Confirmed => {
            matches!(target.view.state, State::Stalled | State::Reverted)
                || matches!(target.view.reason, Reason::Halted | Reason::Unverified)
                // The pods were stale before any change that the controller saw, and nothing will replace them.
                || target.view.reason == Reason::Notify && target.view.cause.is_empty()
        }
        Confirmation::Unchecked(_) | Confirmation::Unseen => true,
        Confirmation::Awaited => false,
    };
    let mut behind: Vec<&CheckedTarget> =
        targets.iter().copied().filter(|target| target.view.state != State::Current).collect();
    if !is_late && !targets.iter().any(|target| is_hopeless(target)) && (is_blind || !behind.is_empty()) {
        return None;
    }
    behind.sort_by_key(|target| !is_hopeless(target));
    Some(match behind.first() {
        Some(first) => {
            let TargetView { kind, name, message, .. } = &first.view;
            let each = behind
                .iter()
                .map(|it| format!("{} is {} ({})", name_of(&it.view.object()), it.view.state, it.view.reason));
            let explain =
                format!("operator-reloader explain -n {} {}/{name}", first.namespace, kind.to_string().to_lowercase());
            Err(anyhow!(
                "not current: {}\n{}: {}\n`{explain}` gives the next step",
                listed(each),
                name_of(&first.view.object()),
                printable(message)
            ))
        }
        None if is_blind || targets.iter().any(|target| is_hopeless(target)) => {
            Err(anyhow!("cannot tell whether every target is current, for the reason in the warning above"))
        }
        None if targets.is_empty() => {
            Err(anyhow!("there is no target to wait for; check the namespace, and that a workload is opted in"))
        }
        None => Ok(()),
    })
}

/// What a restart would lose, for each target whose message advises one.
fn losses(cluster_state: &ClusterState, choice: &Choice<'_>) -> Vec<String> {
    let (cluster, mut losses) = (cluster_state.cluster(), Vec::new());
    for target in choice.targets.iter().filter(|target| target.view.reason == Reason::Unverified) {
        let mut workloads = target.workloads.iter().filter_map(|key| cluster.index.object(key));
        if let Some(loss) = workloads.find_map(|workload| hazards::loss(&cluster, workload)) {
            losses.push(format!("{}: {loss}", cluster_state.installed.context.name(&target.view.object())));
        }
    }
    losses
}

/// Prints each round, leaving out what the last one said.
struct Printer<'a> {
    args: &'a Args,
    shown: Option<Vec<TargetView>>,
    warned: Vec<String>,
}

impl Printer<'_> {
    fn print(
        &mut self,
        targets: &[&CheckedTarget],
        warnings: Vec<String>,
        context: &KubeContext,
        is_last: bool,
    ) -> Result<()> {
        let (args, rows): (_, Vec<TargetView>) =
            (self.args, targets.iter().map(|target| target.view.clone()).collect());
        let is_table = matches!(args.output, None | Some(Format::Wide));
        for warning in warnings.iter().filter(|warning| !self.warned.contains(warning)) {
            terminal::warn(warning);
        }
        if rows.is_empty() && self.shown.is_none() && is_table && args.objects.is_empty() {
            terminal::note(format!(
                "No targets{}. `operator-reloader explain KIND/NAME` says why a workload is not reloaded.",
                context.suffix()
            ));
        }
        // A program that waits gets one document, the last.
        let is_one_document = args.wait && !is_table;
        if !is_one_document || is_last {
            let before = self.shown.as_deref().filter(|_| !is_one_document);
            terminal::print(&table::render(&rows, before, args, Palette::for_stdout(), Timestamp::now())?)?;
        }
        if is_table && !rows.is_empty() && (is_last || !args.wait && !args.watch) {
            terminal::print(&table::counts(&rows))?;
        }
        (self.shown, self.warned) = (Some(rows), warnings);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{GroupKind, Status},
        plan::TargetKey,
    };

    #[test]
    fn a_wait_succeeds_only_when_all_is_seen_and_current() {
        use {Confirmation::*, Reason::*};
        for (case, reason, confirmation, is_blind, at_once, in_the_end) in [
            ("current", UpToDate, Confirmed, false, Some(true), true),
            ("no controller leads", UpToDate, Confirmed, true, None, false),
            ("its sources may not be listed", UpToDate, Unchecked("Secret".into()), false, Some(false), false),
            ("held", Window, Confirmed, false, None, false),
            ("not reported yet", Unconfirmed, Awaited, false, None, false),
            ("out of the controller's sight", Unconfirmed, Unseen, false, Some(false), false),
            ("stalled", StalePods, Confirmed, false, Some(false), false),
            ("halted", Halted, Confirmed, false, Some(false), false),
        ] {
            let object = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web");
            let view = TargetView::new(&TargetKey::without_path(object.clone()), &[&object], Status::new(reason, ""));
            let target = CheckedTarget::new(view, confirmation, &object);
            let passes =
                |is_late| verdict(&[&target], is_blind, is_late, ObjectKey::short).map(|result| result.is_ok());
            assert_eq!((passes(false), passes(true)), (at_once, Some(in_the_end)), "{case}");
        }
        assert!(matches!(verdict(&[], false, false, ObjectKey::short), Some(Err(_))), "no target at all");
    }
}
