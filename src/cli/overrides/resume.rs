//! `resume`: lifts a hold, or else lets a reload go that waits for proof.
//!
//! It never does both at once. Whoever lifts a hold has not asked to go without a canary.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;

use super::{Named, cluster_state_of, edit, select, target_names};
use crate::{
    cli::{
        flags::Objects,
        state::ClusterState,
        subject::{self, TypedName},
        terminal,
    },
    config::{
        annotation::{self, HELD, HOLD, RELEASE, items},
        settings::Settings,
    },
    index::{Object, namespace_kind},
    model::{ObjectKey, Reason, SourceKey, SourceRef, State},
    plan::{climb, describe_hold, overrides_key},
    report::{CheckedTarget, TargetView},
};

/// What `resume` of a source overrules.
const STOPPED: [Reason; 3] = [Reason::Halted, Reason::Unproven, Reason::InvalidCertificate];
/// What `resume` of a target overrules besides.
const WAITING: [Reason; 3] = [Reason::Canary, Reason::Readiness, Reason::LastReadyPod];

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
If what you name is on hold, this lifts the hold, and a canary still tries each change first. Otherwise it overrules \
the controller, so be sure that the new value is good. A bad one needs no resume: correct it, or put the old one back.

Examples:
  operator-reloader resume secret/db      Let every target go, though the change was halted
  operator-reloader resume sts/postgres   Let a server go first, ahead of the canary")]
#[command(mut_arg("objects", |objects| objects.required(true)))]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

/// Who may go ahead on the present value of one source.
enum Release {
    Everyone,
    Only(BTreeSet<String>),
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let names = args.objects.names()?;
    let mut cluster_state = cluster_state_of(&names, &[], &args.objects.within, settings).await?;
    cluster_state.catch_up(|_| true).await?;
    let (context, mut selected) = (cluster_state.context(), Vec::new());
    for name in &names {
        match select(&cluster_state, name) {
            Ok(named) => selected.extend(named),
            Err(error) if !lift_leftover(&cluster_state, name).await? => return Err(error),
            Err(_) => terminal::print(&format!("{}: hold lifted\n", name.text))?,
        }
    }
    let (mut releases, mut lifted, mut unheld) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    for named in &selected {
        let holders = lift(&cluster_state, named).await?;
        if holders.is_empty() {
            unheld.push((named, release(&cluster_state, named, &mut releases)));
        } else {
            context.tell(&named.namespace, &named.object, "hold lifted")?;
            lifted.extend(holders);
        }
    }
    for (source, release) in &releases {
        write_release(&cluster_state, source, release).await?;
    }
    let mut code = ExitCode::SUCCESS;
    for (named, going) in unheld {
        let news = if !going.is_empty() {
            format!("resumed. Going ahead: {}", target_names(&going))
        } else if let Some(CheckedTarget { view, .. }) = named.targets.iter().find(|it| it.view.reason.is_trouble()) {
            code = ExitCode::FAILURE;
            // The message of a target in trouble has its remedy.
            format!(
                "nothing to resume. {} is {} ({}): {}",
                view.object().typed(),
                view.state,
                view.reason,
                view.message
            )
        } else {
            format!("nothing to resume. It is not on hold, and no reload of it is stopped. {}", next_step(named))
        };
        context.tell(&named.namespace, &named.object, &news)?;
    }
    warn_of_other_holds(&cluster_state, &selected, &lifted);
    Ok(code)
}

/// What to do where nothing is held, stopped or in trouble.
fn next_step(Named { namespace, object, targets, .. }: &Named<'_>) -> String {
    let is_namespace = object.kind == namespace_kind();
    let chosen = if is_namespace { format!("-n {namespace}") } else { format!("-n {namespace} {}", object.typed()) };
    if targets.iter().any(|target| target.view.state != State::Current) {
        format!("A reload is under way. To follow it, run `operator-reloader status {chosen} --wait`")
    } else if targets.is_empty() && !is_namespace {
        format!("Nothing reloads for it, and `operator-reloader explain {chosen}` says why")
    } else {
        format!("There is no more to do. If you think that a pod holds old data, run `operator-reloader scan {chosen}`")
    }
}

fn held_by_command(cluster_state: &ClusterState, namespace: &Arc<str>) -> BTreeSet<String> {
    let overrides =
        cluster_state.cluster().index.source(&overrides_key(&cluster_state.installed.settings.scope, namespace));
    let list = overrides.and_then(|overrides| overrides.annotations.get(HELD));
    items(list.unwrap_or_default()).map(Into::into).collect()
}

async fn remove_items(cluster_state: &ClusterState, namespace: &Arc<str>, lifted: &BTreeSet<String>) -> Result<()> {
    let without = |before: &str, _| items(before).filter(|item| !lifted.contains(*item)).collect::<Vec<_>>().join(",");
    edit(cluster_state, namespace, HELD, without).await
}

/// A hold outlives what it names. Says whether there was one.
async fn lift_leftover(cluster_state: &ClusterState, name: &TypedName) -> Result<bool> {
    let (namespace, item) =
        (cluster_state.context().namespace.as_deref().unwrap_or_default().into(), name.text.to_lowercase());
    let is_held = held_by_command(cluster_state, &namespace).contains(&item);
    if is_held {
        remove_items(cluster_state, &namespace, &[item].into()).await?;
    }
    Ok(is_held)
}

/// Lifts the holds of the named object and of the workloads below it, however they were set. Gives those that had one.
async fn lift(cluster_state: &ClusterState, named: &Named<'_>) -> Result<BTreeSet<ObjectKey>> {
    let (cluster, index) = (cluster_state.cluster(), cluster_state.cluster().index);
    let below =
        if index.object(&named.object).is_some() { subject::workloads(&cluster, &named.object) } else { Vec::new() };
    let objects: BTreeSet<&ObjectKey> = below.iter().map(|workload| &workload.key).chain([&named.object]).collect();
    let (by_command, mut lifted) = (held_by_command(cluster_state, &named.namespace), BTreeSet::new());
    for key in objects {
        let annotations = match &named.source {
            Some(source) => index.source(&source.within(&named.namespace)).map(|found| &found.annotations),
            None if key.kind == namespace_kind() => index.namespace(&key.name).map(|found| &found.annotations),
            None => index.object(key).map(|found| &found.annotations),
        };
        let value = annotations.and_then(|annotations| annotations.get(HOLD));
        if value.is_some_and(|value| annotation::parse_switch(value) != Ok(false)) {
            remove_annotation(cluster_state, named, key, &below).await?;
            lifted.insert(key.clone());
        }
        if by_command.contains(&key.typed()) {
            lifted.insert(key.clone());
        }
    }
    if lifted.iter().any(|key| by_command.contains(&key.typed())) {
        remove_items(cluster_state, &named.namespace, &lifted.iter().map(|key| key.typed()).collect()).await?;
    }
    Ok(lifted)
}

async fn remove_annotation(
    cluster_state: &ClusterState,
    named: &Named<'_>,
    key: &ObjectKey,
    below: &[&Object],
) -> Result<()> {
    let by_hand = format!("kubectl annotate -n {} {} {HOLD}-", named.namespace, key.typed());
    let has_copy =
        |workload| subject::own_template(workload).is_some_and(|template| template.annotations.get(HOLD).is_some());
    if below.iter().any(|workload| has_copy(workload) && !climb(&cluster_state.cluster(), workload).owners.is_empty()) {
        bail!(
            "the operator has copied the hold of {} to its pods, so removing it restarts them. If you want that, run `{by_hand}`",
            key.short()
        );
    }
    let removed = cluster_state.context().api.annotate(key, HOLD, None).await;
    removed.map_err(|error| anyhow!("cannot lift the hold on {}: {error}", key.short()))
}

/// Notes what lets the named object's waiting targets go, and gives those targets.
fn release<'a>(
    cluster_state: &ClusterState,
    named: &Named<'a>,
    releases: &mut BTreeMap<SourceKey, Release>,
) -> Vec<&'a CheckedTarget> {
    let mut waiting = named.targets.clone();
    waiting.retain(|target| named.object.kind != namespace_kind() && can_be_let_go(&target.view));
    if let Some(source) = &named.source {
        let source = source.within(&named.namespace);
        waiting.retain(|target| causes(target).contains(&source));
        if !waiting.iter().any(|target| STOPPED.contains(&target.view.reason)) {
            return Vec::new();
        }
        releases.insert(source, Release::Everyone);
        return waiting;
    }
    // On a shared source, a target's name would stand for its namesakes in every namespace.
    let own_causes =
        |target: &CheckedTarget| causes(target).into_iter().filter(|source| source.namespace == named.namespace);
    waiting.retain(|target| own_causes(target).next().is_some());
    for target in &waiting {
        for source in own_causes(target) {
            let release =
                releases.entry(source).or_insert_with_key(|source| Release::Only(going_by_name(cluster_state, source)));
            if let Release::Only(targets) = release {
                targets.insert(target.view.object().typed());
            }
        }
    }
    waiting
}

fn can_be_let_go(view: &TargetView) -> bool {
    // Of the reverted targets, only one whose evictions wait for proof is offered this command.
    let awaits_evictions = view.reason == Reason::StampRemoved && view.message.contains("`operator-reloader resume");
    STOPPED.contains(&view.reason) || WAITING.contains(&view.reason) || awaits_evictions
}

fn causes(target: &CheckedTarget) -> Vec<SourceKey> {
    let sources = target.view.cause.iter().filter_map(|cause| cause.parse::<SourceRef>().ok());
    sources.map(|source| source.within(&target.namespace)).collect()
}

/// The targets that an earlier `resume` named and that are still under way. A text without them would stop their evictions.
fn going_by_name(cluster_state: &ClusterState, source: &SourceKey) -> BTreeSet<String> {
    let text = cluster_state.cluster().index.source(source).and_then(|found| found.annotations.get(RELEASE));
    let earlier = text.and_then(|text| text.split_once("for=")).map_or("", |(_, names)| names);
    let rolling =
        cluster_state.targets.iter().filter(|it| it.view.state == State::Rolling && causes(it).contains(source));
    rolling.map(|target| target.view.object().typed()).filter(|name| items(earlier).any(|its| its == name)).collect()
}

async fn write_release(cluster_state: &ClusterState, source: &SourceKey, release: &Release) -> Result<()> {
    let text = match release {
        Release::Everyone => Timestamp::now().to_string(),
        Release::Only(targets) => {
            format!("{} for={}", Timestamp::now(), Vec::from_iter(targets.iter().cloned()).join(","))
        }
    };
    let written =
        cluster_state.context().api.annotate(&source.source.as_object(&source.namespace), RELEASE, Some(&text)).await;
    written.map_err(|error| {
        anyhow!("cannot annotate {source}: {error}. `operator-reloader restart KIND/NAME --force` needs no right to it")
    })
}

fn warn_of_other_holds(cluster_state: &ClusterState, selected: &[Named<'_>], lifted: &BTreeSet<ObjectKey>) {
    let mut warnings = BTreeSet::new();
    // A target that is `Held` and had no hold lifted has been told of already.
    let targets = selected.iter().flat_map(|named| &named.targets);
    for target in targets.filter(|target| !lifted.is_empty() || target.view.state != State::Held) {
        for workload in &target.workloads {
            let Some(plan) = cluster_state.plan_of(workload) else { continue };
            let others = plan.steering.holds.iter().filter(|holder| !lifted.contains(holder));
            warnings.extend(others.map(|holder| describe_hold(holder, &workload.namespace)));
        }
    }
    for warning in warnings {
        terminal::warn(warning);
    }
}
