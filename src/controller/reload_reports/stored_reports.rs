//! Knows where each namespace's report belongs, and which of its pages are stored.
//!
//! ReloadReports are watched, so one that is edited or deleted is put right, and a new leader rewrites only what
//! differs. The controller may not watch ConfigMaps in its own namespace, so those are listed now and then.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    api::{CrdChanges, Detail, Error, Medium, OwnObjects, PageId, PageSelector, StoredPage, Watch},
    controller::rivals::ForeignReport,
    index::{WatchEvent, WatchId},
    report::{ReloadReport, report_kind},
};

const LIST_EVERY: Duration = Duration::from_secs(20);

type Namespace = Arc<str>;
/// A namespace's stored pages, by medium and number.
pub type StoredPages = BTreeMap<(Medium, usize), PageVersion>;

#[derive(Clone, Copy, PartialEq)]
pub struct PageVersion {
    pub version: u64,
    /// The page's [`content_hash`]. `None` where the page has not been read, or cannot be.
    pub content: Option<u64>,
}

pub fn content_hash(report: &ReloadReport) -> Option<u64> {
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(serde_json::to_vec(report).ok()?))
}

/// What the keeper has to act on.
pub enum StoredReportsEvent {
    Nothing,
    /// These namespaces' pages are not as they were left.
    Changed(BTreeSet<Namespace>),
    /// Any namespace's pages may be wrong, or in the wrong medium.
    AllChanged,
    Foreign(ForeignReport),
}

pub struct StoredReports {
    own_objects: Arc<OwnObjects>,
    /// By the serial number of their watch.
    scopes: Vec<WatchedScope>,
    stored: BTreeMap<Namespace, StoredPages>,
    events: mpsc::Receiver<(u64, WatchEvent<WatchedPage>)>,
    _watches: JoinSet<()>,
    config_map_list: JoinSet<Result<Option<Vec<StoredPage>>, Error>>,
    /// When the ConfigMaps were last listed. `None` asks for a list at once.
    listed: Option<Instant>,
    has_warned: bool,
}

struct WatchedScope {
    /// `None` for the whole cluster.
    namespace: Option<Namespace>,
    /// `None` until its watch has shown whether ReloadReports can be used.
    medium: Option<Medium>,
}

enum WatchedPage {
    Ours(PageId, PageVersion),
    Foreign(ForeignReport),
    Unrelated,
}

impl WatchedScope {
    fn covers(&self, namespace: &Namespace) -> bool {
        self.namespace.as_ref().is_none_or(|ours| ours == namespace)
    }
}

impl StoredReports {
    /// No namespaces stand for the whole cluster.
    pub fn start(own_objects: Arc<OwnObjects>, namespaces: &[&str], crd_changes: &CrdChanges) -> Self {
        let mut scopes: Vec<WatchedScope> =
            namespaces.iter().map(|name| WatchedScope { namespace: Some((*name).into()), medium: None }).collect();
        if scopes.is_empty() {
            scopes.push(WatchedScope { namespace: None, medium: None });
        }
        let (sender, events) = mpsc::channel(16);
        let mut watches = JoinSet::new();
        for (serial, WatchedScope { namespace, .. }) in (0..).zip(&scopes) {
            let ours = own_objects.installation();
            let read = move |json: &[u8], _| {
                Ok(match StoredPage::read(Medium::Resource, json)? {
                    Some(StoredPage { id, metadata, report }) if id.writer == ours => WatchedPage::Ours(
                        id,
                        PageVersion { version: metadata.version(), content: report.as_ref().and_then(content_hash) },
                    ),
                    Some(page) => WatchedPage::Foreign(ForeignReport::of(page)),
                    None => WatchedPage::Unrelated,
                })
            };
            let watch = Watch {
                id: WatchId { kind: report_kind(), namespace: namespace.clone() },
                pinned_version: Some("v1".into()),
                detail: Detail::Whole,
                is_source: false,
                optional: true,
                is_mapped: false,
                read: Box::new(read),
                serial,
                events: sender.clone(),
            };
            watches.spawn(watch.run(own_objects.api.clone(), crd_changes.clone()));
        }
        Self {
            own_objects,
            scopes,
            stored: BTreeMap::new(),
            events,
            _watches: watches,
            config_map_list: JoinSet::new(),
            listed: None,
            has_warned: false,
        }
    }

    /// Where this namespace's report belongs. `None` while it cannot be written.
    pub fn medium(&self, namespace: &Namespace) -> Option<Medium> {
        let medium = self.scopes.iter().find(|scope| scope.covers(namespace))?.medium?;
        // A list that is under way could miss a write, or undo it.
        let is_list_settled = self.listed.is_some() && self.config_map_list.is_empty();
        (medium == Medium::Resource || is_list_settled).then_some(medium)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.stored.keys()
    }

    pub fn pages(&self, namespace: &Namespace) -> StoredPages {
        self.stored.get(namespace).cloned().unwrap_or_default()
    }

    /// Notes a page that was written, or with `None` deleted. Says whether that is news.
    pub fn set(&mut self, id: &PageId, stored: Option<PageVersion>) -> bool {
        let (pages, key) = (self.stored.entry(id.namespace.clone()).or_default(), (id.medium, id.number));
        let is_news = match stored {
            // The watch and the answers to our writes overtake each other.
            Some(stored) if pages.get(&key).is_some_and(|known| known.version >= stored.version) => false,
            Some(stored) => pages.insert(key, stored) != Some(stored),
            None => pages.remove(&key).is_some(),
        };
        if pages.is_empty() {
            self.stored.remove(&id.namespace);
        }
        is_news
    }

    /// Call this when a write has shown that the ConfigMaps are not as we know them.
    pub fn distrust_config_maps(&mut self) {
        self.listed = None;
    }

    /// Starts a list of the ConfigMaps if one is due. Call it only while none is being written.
    pub fn list_config_maps(&mut self) {
        let are_used = self.scopes.iter().any(|scope| scope.medium == Some(Medium::ConfigMap));
        let is_due = self.listed.is_none_or(|listed| are_used && listed.elapsed() >= LIST_EVERY);
        if is_due && self.config_map_list.is_empty() {
            let own_objects = self.own_objects.clone();
            self.config_map_list.spawn(async move {
                own_objects
                    .api
                    .report_pages(PageSelector::ConfigMaps(&own_objects.installation(), None), Detail::Metadata)
                    .await
            });
        }
    }

    /// Takes in one event or list. Safe to cancel.
    pub async fn next(&mut self) -> StoredReportsEvent {
        tokio::select! {
            Some((serial, event)) = self.events.recv() => self.watched(serial as usize, event),
            Some(Ok(Ok(pages))) = self.config_map_list.join_next() => self.listed_config_maps(pages.unwrap_or_default()),
            else => std::future::pending().await,
        }
    }

    fn watched(&mut self, scope: usize, event: WatchEvent<WatchedPage>) -> StoredReportsEvent {
        let changed = |id: PageId| StoredReportsEvent::Changed([id.namespace].into());
        match event {
            WatchEvent::Listing => {
                self.forget_resources(scope);
                self.scopes[scope].medium.take_if(|medium| *medium == Medium::Resource);
                StoredReportsEvent::Nothing
            }
            WatchEvent::Listed | WatchEvent::Resumed => self.switch(scope, Medium::Resource),
            WatchEvent::Absent => {
                self.forget_resources(scope);
                self.switch(scope, Medium::ConfigMap)
            }
            WatchEvent::Failed(failure) if failure.forbidden => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let (home, cause) = (&self.own_objects.namespace, failure.message);
                    tracing::warn!(
                        "cannot keep ReloadReports, so status works only for those who may read the ConfigMaps in {home}: {cause}"
                    );
                }
                self.switch(scope, Medium::ConfigMap)
            }
            WatchEvent::Applied(WatchedPage::Ours(id, stored)) if self.set(&id, Some(stored)) => changed(id),
            WatchEvent::Deleted(WatchedPage::Ours(id, stored)) if self.version(&id) <= Some(stored.version) => {
                self.set(&id, None);
                changed(id)
            }
            WatchEvent::Applied(WatchedPage::Foreign(report)) => StoredReportsEvent::Foreign(report),
            WatchEvent::Deleted(WatchedPage::Foreign(report)) => StoredReportsEvent::Foreign(report.emptied()),
            _ => StoredReportsEvent::Nothing,
        }
    }

    fn version(&self, id: &PageId) -> Option<u64> {
        Some(self.stored.get(&id.namespace)?.get(&(id.medium, id.number))?.version)
    }

    fn switch(&mut self, scope: usize, medium: Medium) -> StoredReportsEvent {
        if self.scopes[scope].medium.replace(medium) == Some(medium) {
            StoredReportsEvent::Nothing
        } else {
            StoredReportsEvent::AllChanged
        }
    }

    fn forget_resources(&mut self, scope: usize) {
        let scope = &self.scopes[scope];
        self.stored.retain(|namespace, pages| {
            pages.retain(|(medium, _), _| *medium != Medium::Resource || !scope.covers(namespace));
            !pages.is_empty()
        });
    }

    fn listed_config_maps(&mut self, pages: Vec<StoredPage>) -> StoredReportsEvent {
        self.listed = Some(Instant::now());
        let found: BTreeSet<(&Namespace, usize)> =
            pages.iter().map(|page| (&page.id.namespace, page.id.number)).collect();
        let mut changed = BTreeSet::new();
        self.stored.retain(|namespace, pages| {
            let before = pages.len();
            pages.retain(|(medium, number), _| *medium != Medium::ConfigMap || found.contains(&(namespace, *number)));
            if pages.len() < before {
                changed.insert(namespace.clone());
            }
            !pages.is_empty()
        });
        for page in &pages {
            if self.set(&page.id, Some(PageVersion { version: page.metadata.version(), content: None })) {
                changed.insert(page.id.namespace.clone());
            }
        }
        StoredReportsEvent::Changed(changed)
    }
}
