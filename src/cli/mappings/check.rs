//! `mappings check`

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};

use super::{cluster, files::load};
use crate::{
    api::Api,
    cli::{
        flags::Output,
        mappings::authoring::check::{Conformance, Finding, check},
        terminal,
    },
    config::{
        file::Problem,
        mapping::{
            Catalog, Mapping,
            crd::{Crd, CrdFiles},
        },
        settings::Common,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Mapping files or folders; without any, all mappings in force
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take the CRDs from this folder tree or file, not from the cluster
    #[arg(long, value_name = "DIR")]
    crds: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, in_force: Catalog, common: &Common) -> Result<ExitCode> {
    let mut mappings: Vec<Arc<Mapping>> =
        if args.files.is_empty() { in_force.iter().cloned().collect() } else { Vec::new() };
    let mut findings = Vec::new();
    for loaded in load(&args.files) {
        mappings.extend(loaded.catalog.iter().cloned());
        findings.extend(loaded.problems.iter().map(unreadable));
    }
    // What is wrong with the files is told even if the CRDs cannot be had.
    let crds = if mappings.is_empty() { Ok(Vec::new()) } else { crds(&args, &mappings, common).await };
    if let Ok(crds) = &crds {
        for mapping in &mappings {
            findings.extend(check(mapping, crds.iter().find(|crd| crd.kind == *mapping.kind())));
        }
    }
    if crds.is_ok() || !findings.is_empty() {
        args.output.format.print(&findings, || as_text(&findings, mappings.len()))?;
    }
    crds?;
    Ok(if findings.iter().any(|finding| finding.verdict.is_error()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn crds(args: &Args, mappings: &[Arc<Mapping>], common: &Common) -> Result<Vec<Crd>> {
    if let Some(path) = &args.crds {
        let files = CrdFiles::read(path)?;
        for problem in &files.skipped {
            terminal::warn(format!("skipped {problem}"));
        }
        return Ok(files.crds);
    }
    let is_mapped = |crd: &Crd| mappings.iter().any(|mapping| *mapping.kind() == crd.kind);
    let listed = async { cluster::crds(&*Api::for_command(common).await?, is_mapped).await }.await;
    listed.map_err(|error| anyhow!("{error:#}; to check without a cluster, give --crds DIR"))
}

fn unreadable(problem: &Problem) -> Finding {
    Finding {
        kind: String::new(),
        path: String::new(),
        origin: problem.file.clone(),
        verdict: Conformance::Invalid,
        message: problem.to_string(),
    }
}

fn as_text(findings: &[Finding], kinds: usize) -> String {
    let (mut text, mut counts) = (String::new(), BTreeMap::<Conformance, usize>::new());
    for finding in findings {
        *counts.entry(finding.verdict).or_default() += 1;
        let origin = if finding.verdict.is_error() && !finding.kind.is_empty() { &finding.origin } else { "" };
        let parts =
            [origin, &finding.kind, &finding.path, &finding.message].into_iter().filter(|part| !part.is_empty());
        text += &format!("{:10}  {}\n", finding.verdict.as_str(), parts.collect::<Vec<_>>().join(": "));
    }
    let counts: String = counts.iter().map(|(verdict, count)| format!(", {count} {}", verdict.as_str())).collect();
    format!("{text}{} checked{counts}\n", terminal::count(kinds, "kind"))
}
