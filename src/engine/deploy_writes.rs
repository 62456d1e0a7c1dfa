//! What deploys were last seen to write. Helm says only that a release is pending, so its writes have to tell how far
//! it has got.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    decide::DeployWrites,
    index::{Deploy, Hook, Index, WatchItem},
    model::{Moment, ObjectKey, later},
};

/// A deploy that has written nothing for this long has no pass under way.
const REMEMBER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct RecentDeploys {
    /// A hook does not name its release, so hooks are told apart by their namespace.
    hooks: BTreeMap<(Arc<str>, Hook), Moment>,
    /// When each Argo CD Application was last known to run a hook, by its name.
    application_hooks: BTreeMap<Box<str>, Moment>,
    releases: BTreeMap<Deploy, Moment>,
    objects: BTreeMap<ObjectKey, Moment>,
}

impl RecentDeploys {
    /// Notes a write that was seen as it happened. Call it before the index takes that write in.
    pub fn note(&mut self, item: &WatchItem, index: &Index, now: Timestamp) {
        let moment = Moment { at: now, version: item.version() };
        let (namespace, deploy) = match item {
            WatchItem::Source(key, source) => (&key.namespace, source.deploy.as_deref()),
            WatchItem::Object(object) => (&object.key.namespace, object.deploy.as_deref()),
            WatchItem::Application(application) => {
                if index.syncs(&application.key).any(|sync| sync.is_hook_running) {
                    self.application_hooks.insert(application.key.name.clone(), moment);
                }
                return;
            }
            WatchItem::Mount(_) | WatchItem::Namespace(..) => return,
        };
        match (deploy, item) {
            (None, _) => {}
            (Some(Deploy::HelmHook(hook)), _) => _ = self.hooks.insert((namespace.clone(), *hook), moment),
            (Some(deploy), WatchItem::Object(object)) => {
                // Most writes of a workload are its controller's, to its status.
                if index.object(&object.key).is_none_or(|earlier| earlier.edited != object.edited) {
                    self.objects.insert(object.key.clone(), moment);
                    self.releases.insert(deploy.clone(), moment);
                }
            }
            (Some(deploy), _) => _ = self.releases.insert(deploy.clone(), moment),
        }
    }

    pub fn writes(&self, deploy: &Deploy, target: &ObjectKey, namespace: &Arc<str>) -> DeployWrites {
        let hook = |hook| self.hooks.get(&(namespace.clone(), hook)).copied();
        DeployWrites {
            target: self.objects.get(target).copied(),
            any: self.releases.get(deploy).copied(),
            hook_before: match deploy {
                Deploy::ArgoCd(application) => self.application_hooks.get(&application.name).copied(),
                Deploy::Helm { .. } | Deploy::HelmHook(_) => hook(Hook::Before),
            },
            hook_after: hook(Hook::After),
        }
    }

    pub fn sweep(&mut self, now: Timestamp) {
        let is_recent = |moment: &Moment| later(moment.at, REMEMBER) > now;
        self.hooks.retain(|_, moment| is_recent(moment));
        self.application_hooks.retain(|_, moment| is_recent(moment));
        self.releases.retain(|_, moment| is_recent(moment));
        self.objects.retain(|_, moment| is_recent(moment));
    }
}
