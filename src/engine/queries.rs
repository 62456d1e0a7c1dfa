//! What the controller may ask of the engine.

use std::{collections::BTreeSet, sync::Arc};

use super::{Engine, Mode, Startup, Summary, targets::TargetState};
use crate::{
    ledger::{Entry, Ledger},
    model::{GroupKind, ObjectKey, Reason, Status},
    plan::{TargetKey, cache::Resolver},
};

impl Engine {
    pub fn resolver(&self) -> &Resolver {
        &self.resolver
    }

    /// `None` on a standby.
    pub fn mode(&self) -> Option<Mode> {
        self.leadership.as_ref().map(|leadership| leadership.mode)
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.leadership.as_ref().map(|leadership| &leadership.storage.ledger)
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&TargetKey, &Status)> {
        self.leadership
            .iter()
            .flat_map(|leadership| &leadership.targets)
            .filter_map(|(key, target)| Some((key, target.status.as_ref()?)))
    }

    /// Every target that has a state. A standby has none.
    pub fn summaries(&self) -> impl Iterator<Item = Summary<'_>> {
        let targets = self.leadership.iter().flat_map(|leadership| &leadership.targets);
        targets.filter_map(|(key, target)| self.summary(key, target))
    }

    /// Those with a workload in this namespace. Their object is in it too, or is cluster-scoped.
    pub fn summaries_in(&self, namespace: &str) -> Vec<Summary<'_>> {
        let mut summaries = Vec::new();
        let Some(leadership) = &self.leadership else { return summaries };
        for home in ["", namespace] {
            let first = TargetKey::without_path(ObjectKey::new(&GroupKind::new("", ""), home, ""));
            for (key, target) in leadership.targets.range(first..).take_while(|(key, _)| *key.object.namespace == *home)
            {
                if self.resolver.workloads().members(key).iter().any(|member| *member.namespace == *namespace) {
                    summaries.extend(self.summary(key, target));
                }
            }
        }
        summaries
    }

    fn summary<'a>(&'a self, key: &'a TargetKey, target: &'a TargetState) -> Option<Summary<'a>> {
        let members = Some(self.resolver.workloads().members(key)).filter(|members| !members.is_empty())?;
        let entries = || members.iter().filter_map(|member| self.ledger()?.get(member));
        let mut causes: Vec<_> = entries().flat_map(Entry::causes).collect();
        causes.sort();
        causes.dedup();
        // Without a change, `Notify` means that Helm's history has turned a doubt into a fact.
        let is_by_helm = target.status.as_ref()?.reason == Reason::Notify && causes.is_empty();
        let stale_since = if is_by_helm { Entry::unverified_since } else { Entry::stale_since };
        Some(Summary {
            target: key,
            workloads: members.iter().collect(),
            status: target.status.as_ref()?,
            causes,
            stale_pods: &target.stale_pods,
            certificate: entries().flat_map(|entry| &entry.certificates).min_by_key(|it| it.expires),
            history: entries().map(Entry::reloads).max_by_key(Vec::len).unwrap_or_default(),
            rotations: entries().flat_map(|entry| &entry.rotations).collect(),
            stale_since: entries().filter_map(stale_since).min(),
        })
    }

    /// Nothing that the targets' states rest on is still being fetched.
    pub fn is_up_to_date(&self) -> bool {
        let has_read = self.leadership.as_ref().is_some_and(|leadership| leadership.readings.are_settled());
        self.startup != Startup::Listing && !self.is_busy() && self.resolver.is_settled() && has_read
    }

    /// The namespace's states rest on its sources as the index shows them now.
    pub fn has_decided(&self, namespace: &Arc<str>) -> bool {
        let has_read = self.leadership.as_ref().is_some_and(|leadership| {
            !leadership.is_starting(self.cluster().now) && leadership.readings.are_settled_in(namespace)
        });
        let is_idle = self.agenda.is_idle_in(namespace) && self.agenda.is_idle_in("");
        self.startup != Startup::Listing && is_idle && has_read && self.resolver.is_settled()
    }

    /// The namespaces whose states may have changed since the last call.
    pub fn take_decided(&mut self) -> BTreeSet<Arc<str>> {
        self.leadership.as_mut().map(|leadership| std::mem::take(&mut leadership.decided)).unwrap_or_default()
    }

    /// Whether the engine has jobs left, or pods still to list for the first time.
    fn is_busy(&self) -> bool {
        let now = self.cluster().now;
        !self.agenda.is_idle()
            || self.leadership.as_ref().is_some_and(|leadership| leadership.listings.waiting(now).next().is_some())
    }

    /// Whether it has seen and recorded enough to miss no change from now on.
    pub fn is_ready(&self) -> bool {
        self.startup != Startup::Listing
            && self.resolver.has_enough_watches()
            && self.leadership.as_ref().is_none_or(|leadership| leadership.storage.has_recorded())
    }

    pub fn is_ledger_writable(&self) -> bool {
        self.leadership.as_ref().is_none_or(|leadership| leadership.storage.is_writable())
    }
}
