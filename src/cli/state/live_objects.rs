//! The cluster as this user can list it: a resolver, fed by one list of each kind. It reads no source's data.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::installed::Installed;
use crate::{
    api::{self, Api, Detail},
    cli::{
        kube_context::KubeContext,
        near_misses::is_listed,
        subject::{TypedName, own_template},
    },
    config::settings::{ReloadStrategy, Settings},
    evidence::{SourceDates, WriteDates},
    index::{
        Headed, Object, Pod, PodQuery, QueriedWorkload, TemplateAt, Topic, WatchEvent, WatchFailure, WatchId,
        WatchItem, WatchRole,
    },
    model::{GroupKind, ObjectKey, SourceKey, SourceKind},
    plan::{
        Cluster, Outcome, Past,
        cache::{Resolver, WatchChange},
        injected, overrides_key, resolve,
    },
};

pub const AT_ONCE: usize = 8;
/// Past this many objects, whole lists are cheaper than asking for each by name.
const MOST_BY_NAME: usize = 40;

pub struct LiveObjects {
    pub resolver: Resolver,
    pub settings: Arc<Settings>,
    pub dates: ObjectDates,
    context: KubeContext,
    purpose: Purpose,
    /// The objects that were asked for by name, where the lists are not whole.
    named: Option<BTreeSet<(GroupKind, Arc<str>)>>,
    /// The sources that other namespaces share with the surveyed ones.
    elsewhere: BTreeMap<SourceKey, Sight>,
}

enum Sight {
    /// With its resource version, if it exists.
    Seen(Option<u64>),
    Forbidden,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To see what the controller sees, within its scope.
    States,
    /// The same, with the dates of the sources.
    Explanations,
    /// To judge or replace pods, also those that the controller leaves alone. That takes the dates.
    Pods,
}

/// What `managedFields` say, which the index does not keep.
#[derive(Default)]
pub struct ObjectDates {
    pub sources: BTreeMap<SourceKey, SourceDates>,
    /// Of the workloads and owners that belong to a Helm release or an Argo CD Application.
    pub deployed: BTreeMap<ObjectKey, WriteDates>,
}

/// The pods of one namespace that have not ended.
#[derive(Default)]
pub struct NamespacePods {
    pub of_workloads: BTreeMap<ObjectKey, Vec<Pod>>,
    /// Those that no known workload runs.
    pub others: Vec<Pod>,
}

impl LiveObjects {
    pub async fn whole(installed: &Installed, purpose: Purpose) -> Result<Self> {
        let mut live_objects = Self::new(installed, purpose, None);
        live_objects.settle().await?;
        installed.context.check(live_objects.cluster().index)?;
        Ok(live_objects)
    }

    /// Only these workloads and what they depend on, however large the namespace is. `None` where that is not
    /// enough: a name is no workload's, or a pattern has to be matched against every source.
    pub async fn of_workloads(installed: &Installed, names: &[TypedName]) -> Result<Option<Self>> {
        let mut live_objects = Self::new(installed, Purpose::States, Some(BTreeSet::new()));
        live_objects.settle().await?;
        let kinds: Vec<GroupKind> = live_objects.workload_kinds().cloned().collect();
        let overrides = overrides_key(&installed.settings.scope, &Arc::default()).source;
        let mut wanted = vec![(overrides.kind.group_kind(), overrides.name)];
        for name in names {
            let meant = kinds.iter().filter(|kind| name.denotes(kind, &installed.context.api));
            wanted.extend(meant.map(|kind| (kind.clone(), name.name.as_str().into())));
        }
        let is_complete = live_objects.include(wanted).await?;
        let has = |name: &TypedName| {
            let mut objects = live_objects.cluster().index.objects();
            objects.any(|it| {
                it.workload.is_some() && *it.key.name == name.name && name.denotes(&it.key.kind, &installed.context.api)
            })
        };
        Ok((is_complete && names.iter().all(has)).then_some(live_objects))
    }

    fn new(installed: &Installed, purpose: Purpose, named: Option<BTreeSet<(GroupKind, Arc<str>)>>) -> Self {
        let mut settings = installed.settings.clone();
        settings.scope.focus.clone_from(&installed.context.namespace);
        if purpose == Purpose::Pods {
            let scope = &mut settings.scope;
            (scope.namespaces, scope.namespaces_to_ignore, scope.namespace_selector) = Default::default();
            scope.is_argo_rollouts = true;
            scope.resources_to_ignore.clear();
            (settings.alerts.webhook_url, settings.reloads.reload_strategy) = (None, ReloadStrategy::Annotations);
        }
        let settings = Arc::new(settings);
        let mut resolver = Resolver::new(settings.clone(), installed.catalog.clone(), Timestamp::now());
        resolver.set_policies(installed.policies.clone());
        Self {
            resolver,
            settings,
            dates: ObjectDates::default(),
            context: installed.context.clone(),
            purpose,
            named,
            elsewhere: BTreeMap::new(),
        }
    }

    pub fn cluster(&self) -> Cluster<'_> {
        self.resolver.cluster()
    }

    pub fn api(&self) -> &Api {
        &self.context.api
    }

    pub fn is_whole(&self) -> bool {
        self.named.is_none()
    }

    pub fn workload_kinds(&self) -> impl Iterator<Item = &GroupKind> {
        self.cluster().index.watches().filter(|(_, role, _)| role.is_workload()).map(|(id, ..)| &id.kind)
    }

    /// Adds these objects to a survey that is not whole, with all that they depend on. Says whether that was possible.
    pub async fn include(&mut self, mut wanted: Vec<(GroupKind, Arc<str>)>) -> Result<bool> {
        while let Some(named) = &mut self.named {
            wanted.retain(|object| named.insert(object.clone()));
            if named.len() > MOST_BY_NAME {
                return Ok(false);
            }
            if wanted.is_empty() {
                break;
            }
            let lists: Vec<_> =
                wanted.drain(..).filter_map(|(kind, name)| Some((self.list_of(&kind)?, name))).collect();
            let live_objects = RefCell::new(&mut *self);
            let each = stream::iter(&lists).map(|((id, role), name)| list_named(&live_objects, id, role, name));
            each.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
            self.settle().await?;
            let cluster = self.cluster();
            for workload in cluster.index.objects().filter(|object| object.workload.is_some()) {
                for topic in resolve(&cluster, workload, &Past::default()).topics {
                    match topic {
                        Topic::Object(key) => wanted.push((key.kind.clone(), key.name.clone())),
                        Topic::Source(key) if key.namespace == workload.key.namespace => {
                            wanted.push((key.source.kind.group_kind(), key.source.name))
                        }
                        Topic::SourceNames(_) => return Ok(false),
                        _ => {}
                    }
                }
            }
        }
        Ok(true)
    }

    /// The resource version of each of these sources that the user may see, in whatever namespace it is. Each is
    /// asked for once in a survey.
    pub async fn versions(&mut self, keys: BTreeSet<SourceKey>) -> Result<BTreeMap<SourceKey, Option<u64>>> {
        for key in &keys {
            let (index, kind) = (self.resolver.cluster().index, key.source.kind.group_kind());
            if self.elsewhere.contains_key(key) {
                continue;
            } else if self.is_whole() && is_listed(&self.resolver.cluster(), key) {
                self.elsewhere.insert(key.clone(), Sight::Seen(index.source(key).map(|found| found.version)));
                continue;
            }
            let (id, mut version) = (WatchId { kind, namespace: Some(key.namespace.clone()) }, None);
            let read = |json: &[u8]| {
                serde_json::from_slice::<Headed>(json).map(|found| version = Some(found.metadata.version()))
            };
            let sight = match self.context.api.list_once(&id, Some(&key.source.name), Detail::Metadata, read).await {
                Ok(()) => Sight::Seen(version),
                Err(error) if error.code() == Some(403) => Sight::Forbidden,
                Err(error) => bail!("cannot list {id}: {error}"),
            };
            self.elsewhere.insert(key.clone(), sight);
        }
        let seen =
            |key: SourceKey| if let Sight::Seen(version) = self.elsewhere[&key] { Some((key, version)) } else { None };
        Ok(keys.into_iter().filter_map(seen).collect())
    }

    /// Adds to each plan what a webhook has injected into these pods, as the controller does.
    pub fn learn_injected(&mut self, pods: &NamespacePods) {
        for (key, pods) in &pods.of_workloads {
            let Some(template) = self.cluster().index.object(key).and_then(own_template) else { continue };
            let injected = injected(&template.uses, pods);
            if !injected.is_empty() {
                let resolution = self.resolver.plan(key, &Past { injected: &injected, ..Past::default() });
                self.resolver.adopt(key, resolution);
            }
        }
    }

    /// Brings these objects up to date. Gives those that no longer exist.
    pub async fn reread(&mut self, keys: impl IntoIterator<Item = &ObjectKey>) -> Result<Vec<ObjectKey>> {
        let (api, mut gone) = (self.context.api.clone(), Vec::new());
        let mut answers = stream::iter(keys).map(async |key| (key, api.object(key).await)).buffer_unordered(AT_ONCE);
        while let Some((key, answer)) = answers.next().await {
            let json = answer.map_err(|error| anyhow!("cannot read {key}: {error}"))?;
            match json.zip(self.list_of(&key.kind)) {
                Some((json, (id, role))) => self.apply(&id, &role, &json),
                None => gone.push(key.clone()),
            }
        }
        self.settle().await.map(|()| gone)
    }

    /// The pods of these workloads, which are all in one namespace.
    pub async fn pods(&self, workloads: &[ObjectKey]) -> Result<BTreeMap<ObjectKey, Vec<Pod>>, api::Error> {
        let index = self.cluster().index;
        let subjects: Vec<QueriedWorkload> =
            workloads.iter().filter_map(|key| QueriedWorkload::of(index.object(key)?)).collect();
        let Some(namespace) = subjects.first().map(|first| first.workload.namespace.clone()) else {
            return Ok(BTreeMap::new());
        };
        let query = PodQuery { namespace, subjects, cached: BTreeSet::new() };
        let list = self.context.api.pods(&query, &self.settings).await?;
        Ok(query.subjects.iter().map(|subject| (subject.workload.clone(), list.pods_of(subject))).collect())
    }

    pub async fn all_pods(&self, namespace: &Arc<str>) -> Result<NamespacePods, api::Error> {
        // A query that names no workload has no selector.
        let query = PodQuery { namespace: namespace.clone(), subjects: Vec::new(), cached: BTreeSet::new() };
        let list = self.context.api.pods(&query, &self.settings).await?;
        let subjects = self.cluster().index.objects_in(namespace).filter_map(QueriedWorkload::of);
        let of_workloads: BTreeMap<_, _> =
            subjects.map(|subject| (subject.workload.clone(), list.pods_of(&subject))).collect();
        let claimed: BTreeSet<&str> = of_workloads.values().flatten().map(|pod| &*pod.uid).collect();
        let others = list.pods().filter(|pod| !claimed.contains(&*pod.uid)).cloned().collect();
        Ok(NamespacePods { of_workloads, others })
    }

    fn list_of(&self, kind: &GroupKind) -> Option<(WatchId, WatchRole)> {
        let mut watches = self.cluster().index.watches();
        watches.find(|(id, ..)| id.kind == *kind).map(|(id, role, _)| (id.clone(), role.clone()))
    }

    fn tell(&mut self, id: &WatchId, event: WatchEvent) {
        self.resolver.watched(id, event, Timestamp::now());
    }

    /// As on a watch, an object that cannot be decoded is skipped, and costs no other.
    fn apply(&mut self, id: &WatchId, role: &WatchRole, json: &[u8]) {
        let Ok(item) = role.read(&id.kind, json, &self.settings.keys, Timestamp::now()) else { return };
        match &item {
            _ if self.purpose == Purpose::States => {}
            // A SecretProviderClass holds no data, so its dates say nothing.
            WatchItem::Source(key, _) if key.source.kind.holds_data() => {
                if let Ok(dates) = SourceDates::read(json) {
                    self.dates.sources.insert(key.clone(), dates);
                }
            }
            WatchItem::Object(object) if object.deploy.is_some() => {
                if let Ok(dates) = WriteDates::read(json) {
                    self.dates.deployed.insert(object.key.clone(), dates);
                }
            }
            _ => {}
        }
        self.tell(id, WatchEvent::Applied(item));
    }

    /// A workload without a template has its sources read from its pods. Says whether any was.
    async fn learn_bare_pods(&mut self) -> Result<bool> {
        let is_unlearnt = |object: &&Object| {
            matches!(object.workload.as_ref().map(|workload| &workload.template), Some(TemplateAt::Pods(None)))
                && (self.purpose == Purpose::Pods
                    || matches!(self.resolver.outcome(&object.key), Some(Outcome::NeedsPods)))
        };
        let keys: Vec<ObjectKey> =
            self.cluster().index.objects().filter(is_unlearnt).map(|it| it.key.clone()).collect();
        let mut has_learnt = false;
        for keys in keys.chunk_by(|a, b| a.namespace == b.namespace) {
            let pods = match self.pods(keys).await {
                Err(error) if error.code() == Some(403) => continue,
                pods => {
                    pods.map_err(|error| anyhow!("cannot list the pods in namespace {}: {error}", keys[0].namespace))?
                }
            };
            for key in keys {
                self.resolver.learn_pods(key, pods.get(key).map_or(&[], Vec::as_slice));
                has_learnt = true;
            }
        }
        Ok(has_learnt)
    }

    /// Lists each kind that the resolver asks for, until it asks for no more.
    async fn settle(&mut self) -> Result<()> {
        loop {
            self.resolver.resolve_outdated(Timestamp::now());
            let mut wanted = Vec::new();
            for change in self.resolver.take_watch_changes() {
                if let WatchChange::Start(id, role) = change {
                    wanted.push((id, role));
                }
            }
            if wanted.is_empty() && !self.learn_bare_pods().await? {
                return Ok(());
            }
            let live_objects = RefCell::new(&mut *self);
            let each = stream::iter(&wanted).map(|(id, role)| list_kind(&live_objects, id, role));
            each.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
    }
}

async fn list_kind(live_objects: &RefCell<&mut LiveObjects>, id: &WatchId, role: &WatchRole) -> Result<()> {
    let (context, is_whole) = (live_objects.borrow().context.clone(), live_objects.borrow().is_whole());
    let apply = |json: &[u8]| {
        live_objects.borrow_mut().apply(id, role, json);
        Ok(())
    };
    let listed = async {
        let version = if let WatchRole::Mapped(mapping) = role { mapping.pinned_version() } else { None };
        // Rotations and syncs concern only the controller's decisions.
        if matches!(role, WatchRole::Mounts | WatchRole::Applications(_))
            || !context.api.serves(&id.kind, version).await?
        {
            return Ok(WatchEvent::Absent);
        }
        live_objects.borrow_mut().tell(id, WatchEvent::Listing);
        match (role, &context.namespace) {
            // A tenant may get its own Namespace, though it may list none.
            (WatchRole::Namespaces, Some(name)) => match context.api.namespace(name).await {
                Err(error) if error.code() == Some(403) => {
                    context.api.list_once(id, Some(name), Detail::Metadata, apply).await?
                }
                found => found?.iter().try_for_each(|json| apply(json)).map_err(|_| api::Error::Undecodable)?,
            },
            (WatchRole::Source(SourceKind::Secret), _) if is_whole && context.rechecks_secrets => {
                context.api.list_cached(id, None, Detail::Metadata, apply).await?
            }
            _ if is_whole => context.api.list_once(id, None, Detail::needed_for(role), apply).await?,
            _ => {}
        }
        Ok(WatchEvent::Listed)
    };
    let event = listed.await.or_else(|error| failure(id, &error))?;
    live_objects.borrow_mut().tell(id, event);
    Ok(())
}

async fn list_named(
    live_objects: &RefCell<&mut LiveObjects>,
    id: &WatchId,
    role: &WatchRole,
    name: &str,
) -> Result<()> {
    let api = live_objects.borrow().context.api.clone();
    let apply = |json: &[u8]| {
        live_objects.borrow_mut().apply(id, role, json);
        Ok(())
    };
    if let Err(error) = api.list_once(id, Some(name), Detail::needed_for(role), apply).await {
        live_objects.borrow_mut().tell(id, failure(id, &error)?);
    }
    Ok(())
}

/// A missing right leaves a gap that can be named. After an outage of the API server, nothing could be trusted.
fn failure(id: &WatchId, error: &api::Error) -> Result<WatchEvent> {
    let forbidden = error.code() == Some(403);
    if !forbidden && !id.kind.group.contains('.') {
        bail!("cannot list {id}: {error}");
    }
    Ok(WatchEvent::Failed(WatchFailure { forbidden, message: error.to_string() }))
}
