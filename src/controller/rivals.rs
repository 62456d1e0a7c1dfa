//! Notices another controller, or stakater/Reloader, that acts on our targets. Their pods would restart twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::task::JoinSet;

use crate::{
    api::{Api, Installation, Leader, PageId, StoredPage},
    engine::Summary,
    index::{Headed, WatchItem},
    model::{ObjectKey, later, listed},
};

/// Reloader's field manager.
const RELOADER: &str = "Reloader";
/// Reloader, and a controller whose Lease we may not read, count as running for this long after a write of theirs.
const REMEMBERED: Duration = Duration::from_secs(30 * 60);
const ASK_EVERY: Duration = Duration::from_secs(10);
/// A few of a report's workloads are enough to show an overlap.
const MOST_WORKLOADS: usize = 50;

type Namespace = Arc<str>;

/// When Reloader last patched each workload. The watches fill it in.
#[derive(Clone, Default)]
pub struct ReloaderPatches(Arc<Mutex<Patches>>);

#[derive(Default)]
struct Patches {
    dates: BTreeMap<ObjectKey, Timestamp>,
    changed: BTreeSet<Namespace>,
}

/// A page of another installation's report.
pub struct ForeignReport {
    id: PageId,
    /// Each as `Kind/name`.
    workloads: Vec<String>,
    written: Timestamp,
}

pub struct Rivals {
    api: Arc<Api>,
    patches: ReloaderPatches,
    reports: BTreeMap<PageId, ForeignReport>,
    /// Only the installations that report on our targets are asked whether they run.
    leaders: BTreeMap<Installation, Liveness>,
    questions: JoinSet<(Installation, Leader)>,
    changed: BTreeSet<Namespace>,
    /// The rivals that the log has named, each with a namespace.
    logged: BTreeSet<(Namespace, String)>,
}

#[derive(Clone, Copy)]
struct Liveness {
    is_running: bool,
    /// When its Lease was asked for.
    asked: Instant,
}

impl ReloaderPatches {
    /// `json` is what `item` was read from.
    pub fn notice(&self, item: &WatchItem, json: &[u8], now: Timestamp) {
        let WatchItem::Object(object) = item else { return };
        if object.writer.as_deref() != Some(RELOADER) {
            return;
        }
        let metadata = serde_json::from_slice::<Headed>(json).unwrap_or_default().metadata;
        let date = metadata.last_writer(&["f:spec"]).and_then(|writer| writer.time);
        let Some(date) = date.filter(|date| is_recent(*date, now)) else { return };
        let mut patches = self.lock();
        if patches.dates.insert(object.key.clone(), date) != Some(date) {
            patches.changed.insert(object.key.namespace.clone());
        }
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Patches> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_recent(date: Timestamp, now: Timestamp) -> bool {
    now < later(date, REMEMBERED)
}

impl ForeignReport {
    pub fn of(page: StoredPage) -> Self {
        let rows = page.report.into_iter().flat_map(|report| report.targets);
        let workloads = rows.flat_map(|row| row.view.workloads).take(MOST_WORKLOADS).collect();
        Self { id: page.id, workloads, written: page.metadata.written().unwrap_or_default() }
    }

    /// The same page without its workloads, which stands for one that has been deleted.
    pub fn emptied(self) -> Self {
        Self { workloads: Vec::new(), ..self }
    }
}

impl Rivals {
    pub fn new(api: Arc<Api>, patches: ReloaderPatches) -> Self {
        let (reports, leaders, questions, changed, logged) = Default::default();
        Self { api, patches, reports, leaders, questions, changed, logged }
    }

    pub fn saw(&mut self, report: ForeignReport) {
        self.changed.insert(report.id.namespace.clone());
        // One that had stopped may be back, so it is asked again.
        self.leaders.retain(|writer, liveness| liveness.is_running || *writer != report.id.writer);
        if report.workloads.is_empty() {
            self.reports.remove(&report.id);
        } else {
            self.reports.insert(report.id.clone(), report);
        }
    }

    /// Gives the namespaces whose warnings may have changed.
    pub fn tick(&mut self) -> BTreeSet<Namespace> {
        let now = Timestamp::now();
        while let Some(Ok((writer, leader))) = self.questions.try_join_next() {
            let its_own = || self.reports.values().filter(|report| report.id.writer == writer);
            let is_running = match leader {
                Leader::Running => true,
                Leader::Stopped => false,
                Leader::Hidden => its_own().any(|report| is_recent(report.written, now)),
            };
            let before = self.leaders.insert(writer.clone(), Liveness { is_running, asked: Instant::now() });
            if before.is_none_or(|before| before.is_running != is_running) {
                self.changed.extend(its_own().map(|report| report.id.namespace.clone()));
            }
        }
        for (writer, liveness) in &mut self.leaders {
            if liveness.is_running && liveness.asked.elapsed() >= ASK_EVERY {
                liveness.asked = Instant::now();
                self.questions.spawn(read_lease(self.api.clone(), writer.clone()));
            }
        }
        let mut patches = self.patches.lock();
        let forgotten = patches.dates.extract_if(.., |_, date| !is_recent(*date, now));
        self.changed.extend(forgotten.map(|(workload, _)| workload.namespace.clone()));
        self.changed.append(&mut patches.changed);
        std::mem::take(&mut self.changed)
    }

    /// The warnings for a namespace with these targets. Each goes to the log when it begins.
    pub fn warnings(&mut self, namespace: &Namespace, targets: &[Summary<'_>]) -> Vec<String> {
        let ours = || targets.iter().flat_map(|target| &target.workloads).filter(|it| it.namespace == *namespace);
        let mut warnings = BTreeMap::new();
        let patches = self.patches.lock();
        if let Some((date, workload)) =
            ours().filter_map(|workload| Some((*patches.dates.get(*workload)?, workload))).max()
        {
            let warning = format!(
                "stakater/Reloader patched {workload} at {date}. While both run, pods can restart twice, so uninstall it"
            );
            warnings.insert(RELOADER.to_owned(), warning);
        }
        drop(patches);
        let mut theirs: BTreeMap<Installation, BTreeSet<&str>> = BTreeMap::new();
        for report in self.reports.values().filter(|report| report.id.namespace == *namespace) {
            theirs.entry(report.id.writer.clone()).or_default().extend(report.workloads.iter().map(String::as_str));
        }
        for (writer, workloads) in theirs {
            let shared = listed(ours().map(|workload| workload.short()).filter(|name| workloads.contains(&**name)));
            match self.leaders.get(&writer) {
                _ if shared.is_empty() => {}
                Some(liveness) if liveness.is_running => {
                    let warning = format!(
                        "another controller, {writer}, also reloads {shared} in {namespace}. While both run, pods can restart twice. Stop one, or narrow its scope"
                    );
                    warnings.insert(writer.to_string(), warning);
                }
                Some(_) => {}
                None => {
                    // Until its Lease has been read, the installation counts as stopped.
                    self.leaders.insert(writer.clone(), Liveness { is_running: false, asked: Instant::now() });
                    self.questions.spawn(read_lease(self.api.clone(), writer));
                }
            }
        }
        self.logged.retain(|(its, rival)| its != namespace || warnings.contains_key(rival));
        for (rival, warning) in &warnings {
            if self.logged.insert((namespace.clone(), rival.clone())) {
                tracing::warn!("{warning}");
            }
        }
        warnings.into_values().collect()
    }
}

async fn read_lease(api: Arc<Api>, writer: Installation) -> (Installation, Leader) {
    let leader = api.leader(&writer).await.unwrap_or(Leader::Hidden);
    (writer, leader)
}
