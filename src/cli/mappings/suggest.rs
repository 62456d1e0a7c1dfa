//! `mappings suggest`

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::cluster;
use crate::{
    api::Api,
    cli::{mappings::authoring::suggest::Suggestion, terminal},
    config::{
        mapping::crd::{Crd, CrdFiles},
        settings::Common,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The kind or plural, followed by .GROUP if several groups have it
    #[arg(required_unless_present = "crd")]
    kind: Option<String>,
    /// Take the CRD from this file or folder tree, not from the cluster
    #[arg(long, value_name = "FILE")]
    crd: Option<PathBuf>,
}

pub async fn run(args: Args, common: &Common) -> Result<()> {
    let name = args.kind.as_deref();
    let is_named = |crd: &Crd| name.is_none_or(|name| crd.answers_to(name));
    let (crd, evidence) = if let Some(path) = &args.crd {
        let crds = CrdFiles::read(path)?.crds.into_iter().filter(is_named).collect();
        (only(crds, name, &path.display().to_string())?, Vec::new())
    } else {
        let offline = |error| anyhow!("{error:#}; to work without a cluster, give --crd FILE");
        let api = Api::for_command(common).await.map_err(offline)?;
        let crd = only(cluster::crds(&api, is_named).await.map_err(offline)?, name, "the cluster")?;
        let evidence = cluster::evidence(&api, &crd).await.unwrap_or_else(|error| {
            terminal::warn(format!("using the schema alone: {error:#}"));
            Vec::new()
        });
        (crd, evidence)
    };
    let suggestion = Suggestion::new(&crd, &evidence).with_context(|| {
        format!(
            "nothing in the schema of {} looks like pod annotations. Look in the operator's manual, or replace its \
             pods with the annotation operator-reloader.io/strategy: evict",
            crd.kind
        )
    })?;
    terminal::print(&suggestion.to_string())
}

fn only(mut crds: Vec<Crd>, name: Option<&str>, place: &str) -> Result<Crd> {
    crds.sort_by(|a, b| a.kind.cmp(&b.kind));
    crds.dedup_by(|a, b| a.kind == b.kind);
    if crds.len() > 1 {
        let kinds: Vec<String> = crds.iter().map(|crd| crd.kind.to_string()).collect();
        bail!("{place} has several such CRDs; name one of {}", kinds.join(", "));
    }
    crds.pop().with_context(|| format!("{place} has no CRD for {:?}; check the spelling", name.unwrap_or_default()))
}
