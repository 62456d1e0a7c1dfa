//! The checks of the controller itself.

use anyhow::{Result, bail};

use super::{Findings, Grade, failures_or};
use crate::{
    api::{Detail, Installation, Leader, PageSelector},
    cli::{
        catalog,
        state::{
            ClusterState,
            controller::{self, USUAL_NAME},
        },
    },
    config::{
        mapping, policy,
        settings::{Common, Settings},
    },
};

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn leader(cluster_state: &ClusterState, common: &Common) -> Result<Findings> {
    let installed = &cluster_state.installed;
    let (id, leader) = match (&installed.controller, &installed.obstacle) {
        (Some(controller), _) => (controller.id.clone(), controller.leader),
        (None, Some(obstacle)) => return Ok(vec![(Grade::Failed, obstacle.clone())]),
        // A tenant without targets has no report that would name the controller.
        (None, None) => {
            let namespace = common.state_namespace.clone().unwrap_or(USUAL_NAME.into());
            let id = Installation { namespace, instance: common.instance().into() };
            (id.clone(), installed.context.api.leader(&id).await?)
        }
    };
    Ok(vec![match leader {
        Leader::Running => (Grade::Ok, format!("{id} is running")),
        Leader::Stopped => (Grade::Failed, controller::has_stopped(&id)),
        Leader::Hidden => (
            Grade::Failed,
            format!(
                "cannot tell whether {id} runs, as you may not read its Lease. Name the controller with --state-namespace \
                 and --instance, or ask to be added to the chart's reports.leaseReaders"
            ),
        ),
    }])
}

pub fn version(cluster_state: &ClusterState) -> Findings {
    vec![match cluster_state.installed.controller_version() {
        _ if cluster_state.installed.is_of_older_controller() => (
            Grade::Failed,
            "the controller is older than this command. Upgrade it, or use the command of its release".into(),
        ),
        Some(OWN_VERSION) => (Grade::Ok, format!("the controller and this command are both {OWN_VERSION}")),
        Some(other) => (
            Grade::Failed,
            format!("the controller is {other}, and this command is {OWN_VERSION}. Upgrade the older one"),
        ),
        None => (Grade::Skipped, "nothing that you may read gives the controller's version".into()),
    }]
}

pub async fn reports(cluster_state: &ClusterState) -> Result<Findings> {
    let (installed, context) = (&cluster_state.installed, cluster_state.context());
    // The admin of one namespace cannot install a CRD, and needs none.
    let lack = if installed.settings.scope.is_cluster_wide() { Grade::Failed } else { Grade::Warning };
    let finding = match context.api.report_pages(PageSelector::Resources(context.namespace.as_deref()), Detail::Metadata).await {
        Ok(None) => (
            lack,
            "the ReloadReport CRD is not installed, so tenants see no states. Apply the chart's files/reloadreports.yaml".into(),
        ),
        Ok(Some(_)) if installed.keeps_reports_in_config_maps() => (
            lack,
            "the controller may not write ReloadReports, so tenants see no states. Set the chart's reports.enabled".into(),
        ),
        Ok(Some(_)) => (Grade::Ok, "the ReloadReport CRD is installed".into()),
        Err(error) if error.code() == Some(403) => (Grade::Skipped, "you may not list ReloadReports".into()),
        Err(error) => bail!("cannot list ReloadReports{}: {error}", context.suffix()),
    };
    Ok(vec![finding])
}

/// The controller's mapping and policy files, and those of the user's own `--mappings-dir` and `--policy-dir`.
pub fn files(cluster_state: &ClusterState, local: &Settings) -> Findings {
    let mut problems = match cluster_state.installed.published() {
        Some(published) => published.problems.clone(),
        None => cluster_state.installed.policies.gap.iter().cloned().collect(),
    };
    let mappings = mapping::MappingFolders::new(catalog::builtin(), local.common.mappings_dir.clone()).reread();
    problems.extend(mappings.iter().flat_map(|loaded| &loaded.problems).map(ToString::to_string));
    let mut policies = policy::PolicyFolders::new(&local.common.policy_dir, &local.keys);
    policies.reread();
    problems.extend(policies.problems().map(ToString::to_string));
    let otherwise = match cluster_state.installed.published() {
        Some(_) => (Grade::Ok, "every mapping and policy file can be read".into()),
        None => (Grade::Skipped, "you may not read the controller's settings, which name broken files".into()),
    };
    failures_or(problems, otherwise)
}
