//! Resolves a workload again, and starts what follows from that.

use super::{Engine, agenda::Job, gather, releases, workloads::ResolvedWorkload};
use crate::{
    index::{Deploy, Role, WatchId, application_kind},
    model::{ObjectKey, Reason, Status},
    resolve::{Outcome, Resolution, TargetKey, Usage, resolve},
};

impl Engine {
    pub(super) fn resolve(&mut self, key: &ObjectKey) -> Usage {
        let object = self.inputs.index.object(key).filter(|object| object.workload.is_some());
        let entry = self.ledger().and_then(|ledger| ledger.get(key));
        let mut resolution = object.map(|object| resolve(&self.cluster(), object, &gather::past(object, entry)));
        let usage = resolution.as_ref().map(|it| it.usage).unwrap_or_default();
        self.agenda.resolve(&self.budgets.set(key, usage));
        if let Some(resolution) = &mut resolution {
            self.complete(key, resolution);
            let until = if let Outcome::Waiting(until) = resolution.outcome { until } else { None };
            self.agenda.schedule(Job::Resolve(key.clone()), until);
        }
        let replaced = self.workloads.set(key, resolution);
        self.agenda.decide(replaced.target.iter().chain(self.workloads.get(key).and_then(ResolvedWorkload::target)));
        self.as_leader(|leadership, engine| leadership.resolved(engine, key, replaced.dropped));
        usage
    }

    /// Adds what a resolution cannot know by itself: its namespace's budgets, and whether its pods can be listed.
    fn complete(&mut self, key: &ObjectKey, resolution: &mut Resolution) {
        let blocked =
            |status, opted_in| Outcome::Blocked(TargetKey { object: key.clone(), path: "".into() }, status, opted_in);
        if let Err(status) = self.budgets.check(key) {
            resolution.refuse(status);
        }
        for kind in &resolution.owner_kinds {
            let cluster = self.inputs.cluster();
            match self.watches.name(&cluster, kind, &key.namespace) {
                Ok(watch) => watch.into_iter().for_each(|(id, role)| self.watch(id, role)),
                Err(status) => {
                    let is_annotated =
                        self.inputs.index.object(key).is_some_and(|it| it.annotations.iter().next().is_some());
                    resolution.outcome = blocked(status, is_annotated || self.inputs.settings.reloads.auto_reload_all);
                }
            }
        }
        if let (Outcome::Planned(plan), Some(object)) = (&resolution.outcome, self.inputs.index.object(key))
            && let Some(Deploy::ArgoCd(_)) = releases::deploy_of(&self.inputs.index, object, plan)
            && !self.inputs.settings.reloads.deploy_wait.is_zero()
            && self.inputs.catalog.get(&application_kind()).is_none()
        {
            self.watch(WatchId::applications(), Role::Applications);
        }
        let listing = self
            .leadership
            .as_ref()
            .zip(self.inputs.index.object(key))
            .and_then(|(leadership, object)| leadership.listings.get(key, &object.uid));
        if let (Outcome::NeedsPods, Some(error)) =
            (&resolution.outcome, listing.and_then(|listing| listing.error.as_ref()))
        {
            resolution.outcome =
                blocked(Status::new(Reason::PodsUnreadable, format!("cannot list its pods: {error}")), true);
        }
    }
}
