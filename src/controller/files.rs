//! The mapping and policy folders, reread while the controller runs.

use super::gauges::gauge;
use crate::{
    api::metrics::Metrics,
    config::{
        file::Problem,
        mapping::{self, Catalog},
        policy::{self, Policies},
        settings::Settings,
    },
};

pub struct Files {
    mappings: mapping::MappingFolders,
    mapping_problems: Vec<Problem>,
    policies: policy::PolicyFolders,
}

impl Files {
    pub fn new(settings: &Settings) -> Self {
        Self {
            mappings: mapping::MappingFolders::new(Catalog::builtin(), settings.common.mappings_dir.clone()),
            mapping_problems: Vec::new(),
            policies: policy::PolicyFolders::new(&settings.common.policy_dir, &settings.keys),
        }
    }

    /// Gives whichever has changed. The first call always gives a catalog.
    pub fn reread(&mut self, metrics: &Metrics) -> (Option<Catalog>, Option<Policies>) {
        let catalog = self.mappings.reread().map(|loaded| {
            for problem in &loaded.problems {
                tracing::error!("{problem}");
            }
            self.mapping_problems = loaded.problems;
            let (all, custom) = (loaded.catalog.iter().count(), loaded.catalog.custom_documents().len());
            tracing::info!("{all} kinds are mapped, {custom} of them by files");
            loaded.catalog
        });
        let policies = self.policies.reread().then(|| {
            for problem in self.policies.problems() {
                tracing::error!("{problem}");
            }
            let policies = self.policies.policies();
            match policies.gap {
                Some(_) => tracing::error!("every reload is held until each policy can be read"),
                None => tracing::info!("the policies have {} rules", policies.rules.len()),
            }
            policies
        });
        metrics.mapping_errors.set(gauge(self.problems().len()));
        (catalog, policies)
    }

    pub fn problems(&self) -> Vec<String> {
        self.mapping_problems.iter().chain(self.policies.problems()).map(ToString::to_string).collect()
    }
}
