//! `hold`: no reload starts until `resume`.

use std::{cell::Cell, collections::BTreeSet, process::ExitCode};

use anyhow::{Result, ensure};

use super::{Named, cluster_state_of, edit, select_all, target_names};
use crate::{
    cli::{flags::Objects, state::ClusterState, terminal},
    config::{
        annotation::{HELD, MAX_NAMES, items},
        settings::Settings,
    },
    model::State,
    report::CheckedTarget,
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Changes gather behind a hold, and none is lost. A rollout that has begun goes on, and a pod that restarts for another \
reason gets the new data anyway.

Examples:
  operator-reloader hold deploy/web
  operator-reloader hold secret/db         Every target that reloads for it
  operator-reloader hold namespace/shop    Every target there")]
#[command(mut_arg("objects", |objects| objects.required(true)))]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let names = args.objects.names()?;
    let cluster_state = cluster_state_of(&names, &names, &args.objects.within, settings).await?;
    for named in select_all(&cluster_state, &names)? {
        add(&cluster_state, &named).await?;
        let held = match named.targets.len() {
            0 => "on hold, though nothing reloads for it now".into(),
            1 if named.targets[0].view.object() == named.object => "on hold".into(),
            _ => format!("on hold, and with it {}", target_names(&named.targets)),
        };
        let lift = format!("operator-reloader resume -n {} {}", named.namespace, named.object.typed());
        cluster_state.context().tell(&named.namespace, &named.object, &format!("{held}. To lift it, run `{lift}`"))?;
        let mut rolling: Vec<&CheckedTarget> = named.targets.clone();
        rolling.retain(|target| matches!(target.view.state, State::Rolling | State::Stalled));
        if !rolling.is_empty() {
            terminal::warn(format!(
                "a hold does not stop the rollout that has begun for {} in {}",
                target_names(&rolling),
                named.namespace
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(cluster_state: &ClusterState, named: &Named<'_>) -> Result<()> {
    let (item, is_full) = (named.object.typed(), Cell::new(false));
    let with_item = |before: &str, _| {
        let all: BTreeSet<&str> = items(before).chain([&*item]).collect();
        is_full.set(all.len() > MAX_NAMES);
        if is_full.get() { before.into() } else { Vec::from_iter(all).join(",") }
    };
    edit(cluster_state, &named.namespace, HELD, with_item).await?;
    let namespace = &named.namespace;
    ensure!(!is_full.get(), "namespace {namespace} has {MAX_NAMES} holds already; hold namespace/{namespace} instead");
    Ok(())
}
