//! What a replica keeps up only while it leads. Dropping the term ends all of it.

use std::sync::Arc;

use super::{driver::Driver, publisher::Publisher, reload_reports::ReportKeeper, restorer::Restorer};
use crate::{api::OwnObjects, config::settings::SettingsText, engine::Engine};

pub struct Term {
    own_objects: Arc<OwnObjects>,
    publisher: Publisher,
    restorer: Restorer,
    pub reports: ReportKeeper,
}

impl Term {
    /// `problems` are those of the mapping and policy files.
    pub fn start(own_objects: Arc<OwnObjects>, driver: &Driver, given: &SettingsText, problems: Vec<String>) -> Self {
        let mut publisher = Publisher::new(own_objects.clone(), given);
        publisher.update(&driver.engine, problems);
        let reports = ReportKeeper::start(own_objects.clone(), driver, given);
        Self { publisher, restorer: Restorer::new(own_objects.clone()), reports, own_objects }
    }

    pub fn tick(&mut self, engine: &mut Engine, problems: Vec<String>) {
        for name in self.restorer.tick(engine.cluster().index) {
            match self.own_objects.part_named(&name) {
                Some(part) => engine.rewrite(part),
                None => self.publisher.forget(),
            }
        }
        self.publisher.update(engine, problems);
        self.reports.update(engine);
    }
}
