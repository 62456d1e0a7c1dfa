//! Keeps a report for each namespace that has targets. The commands read nothing else of the controller's state.
//!
//! Each namespace waits only for its own reads and patches, so a slow one delays no other's report.

mod stored_reports;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use self::stored_reports::{PageVersion, StoredReports, StoredReportsEvent, content_hash};
use super::{driver::Driver, rivals::Rivals};
use crate::{
    api::{Error, Medium, OwnObjects, PageId},
    config::settings::SettingsText,
    engine::Engine,
    model::{Reason, back_off},
    report::{ReloadReport, sharing_namespaces},
};

const WRITES_AT_ONCE: usize = 16;
/// A namespace whose writes have taken this long no longer counts against [`WRITES_AT_ONCE`].
const SLOW: Duration = Duration::from_secs(1);
/// How long a report gives way to its namespace's stamps, since restarting comes before reporting.
const STAMPS_FIRST: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

type Namespace = Arc<str>;
/// What became of each page: its new state, or `None` if it was deleted.
type Written = Vec<(PageId, Result<Option<PageVersion>, Error>)>;

pub struct ReportKeeper {
    own_objects: Arc<OwnObjects>,
    settings: SettingsText,
    stored_reports: StoredReports,
    rivals: Rivals,
    /// The namespaces whose report may be out of date, and from when it may be written.
    due: BTreeMap<Namespace, Instant>,
    are_all_due: bool,
    /// How many writes in a row have failed.
    failures: BTreeMap<Namespace, u32>,
    /// The namespaces that are being written, and since when.
    writing: BTreeMap<Namespace, Instant>,
    writes: JoinSet<(Namespace, Written)>,
    /// More were due than may be written at once.
    has_backlog: bool,
    has_warned: bool,
}

impl ReportKeeper {
    pub fn start(own_objects: Arc<OwnObjects>, driver: &Driver, given: &SettingsText) -> Self {
        let namespaces = driver.engine.cluster().settings.scope.watched();
        let mut stored_reports = StoredReports::start(own_objects.clone(), &namespaces, &driver.crd_changes);
        stored_reports.list_config_maps();
        Self {
            rivals: Rivals::new(own_objects.api.clone(), driver.reloader_patches.clone()),
            own_objects,
            settings: given.for_tenants(),
            stored_reports,
            due: BTreeMap::new(),
            are_all_due: false,
            failures: BTreeMap::new(),
            writing: BTreeMap::new(),
            writes: JoinSet::new(),
            has_backlog: false,
            has_warned: false,
        }
    }

    /// Takes in one event or answer. Safe to cancel.
    pub async fn wait(&mut self) {
        tokio::select! {
            event = self.stored_reports.next() => match event {
                StoredReportsEvent::Nothing => {}
                StoredReportsEvent::Changed(namespaces) => self.mark(namespaces),
                StoredReportsEvent::AllChanged => self.are_all_due = true,
                StoredReportsEvent::Foreign(report) => self.rivals.saw(report),
            },
            Some(Ok((namespace, written))) = self.writes.join_next() => self.written(namespace, written),
        }
    }

    fn mark(&mut self, namespaces: impl IntoIterator<Item = Namespace>) {
        for namespace in namespaces {
            self.due.entry(namespace).or_insert_with(Instant::now);
        }
    }

    /// Starts the writes that are due, the longest waiting first.
    pub fn update(&mut self, engine: &mut Engine) {
        let with_rivals = self.rivals.tick();
        self.mark(engine.take_decided().into_iter().chain(with_rivals));
        if std::mem::take(&mut self.are_all_due) {
            let reported: Vec<Namespace> = self.stored_reports.namespaces().cloned().collect();
            self.mark(engine.resolver().outcomes().map(|(workload, _)| workload.namespace.clone()).chain(reported));
        }
        self.write_due(engine);
        if self.writing.is_empty() {
            self.stored_reports.list_config_maps();
        }
    }

    /// Goes on with a backlog without waiting for the next [`Self::update`].
    pub fn write_backlog(&mut self, engine: &Engine) {
        if self.has_backlog && self.writing.is_empty() {
            self.write_due(engine);
        }
    }

    fn write_due(&mut self, engine: &Engine) {
        let now = Instant::now();
        self.has_backlog = false;
        let mut due: Vec<(Instant, Namespace, Medium)> = (self.due.iter())
            .filter(|(name, from)| **from <= now && !self.writing.contains_key(*name))
            .filter_map(|(name, from)| Some((*from, name.clone(), self.stored_reports.medium(name)?)))
            .collect();
        due.sort();
        for (from, namespace, medium) in due {
            if self.writing.values().filter(|since| now.duration_since(**since) < SLOW).count() >= WRITES_AT_ONCE {
                self.has_backlog = true;
                return;
            }
            if !engine.has_decided(&namespace) {
                continue;
            }
            let summaries = engine.summaries_in(&namespace);
            let is_stamping = summaries.iter().any(|summary| summary.status.reason == Reason::Stamping);
            let awaits_shared = sharing_namespaces(engine, &summaries).iter().any(|it| !engine.has_decided(it));
            if is_stamping && now - from < STAMPS_FIRST || awaits_shared {
                continue;
            }
            self.due.remove(&namespace);
            let warnings = self.rivals.warnings(&namespace, &summaries);
            let before = self.stored_reports.pages(&namespace).keys().filter(|(its, _)| *its == medium).count();
            let pages = ReloadReport::pages_of(engine, &namespace, &summaries, &self.settings, warnings, before);
            self.write(namespace, medium, pages);
        }
    }

    /// Writes the pages that differ from the stored ones, and then deletes those that are left over.
    fn write(&mut self, namespace: Namespace, medium: Medium, pages: Vec<ReloadReport>) {
        let id = |medium, number| PageId {
            namespace: namespace.clone(),
            writer: self.own_objects.installation(),
            medium,
            number,
        };
        let mut left_over = self.stored_reports.pages(&namespace);
        let mut changed = Vec::new();
        for (number, page) in pages.into_iter().enumerate() {
            let stored = left_over.remove(&(medium, number));
            let content = content_hash(&page);
            if stored.is_none_or(|stored| stored.content != content) {
                changed.push((id(medium, number), stored.map(|stored| stored.version), content, page));
            }
        }
        // ConfigMaps are in use only while ReloadReports are out of reach.
        left_over.retain(|(its, _), _| medium == Medium::Resource || *its == Medium::ConfigMap);
        let left_over: Vec<PageId> = left_over.into_keys().map(|(medium, number)| id(medium, number)).collect();
        if changed.is_empty() && left_over.is_empty() {
            self.failures.remove(&namespace);
            return;
        }
        self.writing.insert(namespace.clone(), Instant::now());
        let own_objects = self.own_objects.clone();
        self.writes.spawn(async move {
            let mut written = Vec::new();
            for (id, version, content, page) in changed {
                let result = own_objects.put_page(&id, version, &page).await;
                written.push((id, result.map(|version| Some(PageVersion { version, content }))));
            }
            for id in left_over {
                let result = own_objects.delete_page(&id).await;
                written.push((id, result.map(|()| None)));
            }
            (namespace, written)
        });
    }

    fn written(&mut self, namespace: Namespace, written: Written) {
        self.writing.remove(&namespace);
        let mut asked_wait = None;
        for (id, result) in written {
            match result {
                Ok(stored) => _ = self.stored_reports.set(&id, stored),
                Err(error) => {
                    self.failed(&id, &error);
                    asked_wait = asked_wait.max(Some(error.retry_after()));
                }
            }
        }
        let Some(asked_wait) = asked_wait else {
            self.failures.remove(&namespace);
            return;
        };
        let failures = self.failures.entry(namespace.clone()).or_default();
        *failures += 1;
        self.due.insert(namespace, Instant::now() + back_off(*failures, LONGEST_WAIT).max(asked_wait));
    }

    fn failed(&mut self, id: &PageId, error: &Error) {
        let has_lost_race = matches!(error.code(), Some(404 | 409));
        if error.code() == Some(404) {
            self.stored_reports.set(id, None);
        }
        if has_lost_race && id.medium == Medium::ConfigMap {
            self.stored_reports.distrust_config_maps();
        }
        // A namespace that is being deleted takes no new object, which is no fault.
        let is_expected = has_lost_race || error.to_string().contains("being terminated");
        if !is_expected && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "cannot write the report on {}, so status shows no state there; reloads go on: {error}",
                id.namespace
            );
        }
    }
}
