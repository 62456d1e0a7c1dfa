//! Gathers one target's facts, has it decided, and carries out the decision.

use jiff::Timestamp;

use super::{EngineRefs, Leadership, emit, template_listing};
use crate::{
    decide::{
        Actions, Attempt, Decision, Facts, MilestoneKind, Restart, SlotClaim, SourceState, decide, stored_limit_states,
        trial::Participation,
    },
    engine::{
        agenda::Job,
        gather::{Gatherer, NotReady},
        messages::{Effect, EventKind, Notice, WriteRequest},
        pacing::stages::OtherWorkloads,
        requests::request,
        targets::Shown,
    },
    index::Object,
    ledger::Entry,
    model::{ObjectKey, SourceKey, SourceRef, Status, later},
    plan::{Outcome, TargetKey, cache::Workloads},
};

impl Leadership {
    pub fn decide(&mut self, engine: &mut EngineRefs<'_>, key: &TargetKey) {
        let members = engine.workloads.members(key).to_vec();
        engine.agenda.schedule(Job::Decide(key.clone()), None);
        self.unstored.remove(key);
        self.decided.extend(members.iter().map(|member| member.namespace.clone()));
        for member in &members {
            engine.agenda.decide(&self.stages.release(member));
        }
        if members.is_empty() {
            if self.targets.get_mut(key).is_some_and(|target| target.in_flight().is_none()) {
                self.targets.remove(key);
            }
            self.slots.set(key, SlotClaim::Unneeded, None);
            self.helm.ask(key, &[].into(), engine.cluster.index, self.storage.ledger.key());
            engine.agenda.decide(&self.limit.set(key, Vec::new()));
            return self.trials.set(key, &key.object.namespace, Participation::default());
        }
        self.targets.entry(key.clone()).or_default().unread = None;
        let blocked = members.iter().filter_map(|member| match &engine.workloads.get(member)?.outcome {
            Outcome::Blocked { status, is_opted_in: opted_in, .. } => {
                Some((*opted_in || self.storage.ledger.get(member).is_some()).then(|| status.clone()))
            }
            _ => None,
        });
        if let Some(status) = blocked.reduce(Option::or) {
            self.sit_out(engine, key, &members);
            return self.show(engine, key, status);
        }
        match self.judge(engine, key, &members) {
            Ok((decision, request)) => self.carry_out(engine, key, &members, decision, request),
            Err(not_ready) => {
                let unread = if let NotReady::FirstRead(source) = not_ready { Some(source.into()) } else { None };
                self.targets.entry(key.clone()).or_default().unread = unread;
                self.sit_out(engine, key, &members);
            }
        }
    }

    fn judge(
        &mut self,
        engine: &EngineRefs<'_>,
        key: &TargetKey,
        members: &[ObjectKey],
    ) -> Result<(Decision, Option<WriteRequest>), NotReady> {
        let (random, cluster) = (self.random.u128(..), &engine.cluster);
        let Self { readings, listings, storage, .. } = &*self;
        let gatherer = Gatherer {
            cluster,
            workloads: engine.workloads,
            deploys: engine.deploys,
            readings,
            listings,
            ledger: &storage.ledger,
        };
        let stored = storage.has_stamps(members);
        let members: Vec<_> = members.iter().map(|member| gatherer.member(member)).collect::<Result<_, _>>()?;
        let reason = |target: &TargetKey| Some(self.targets.get(target)?.status.as_ref()?.reason);
        let others = OtherWorkloads {
            index: cluster.index,
            workloads: engine.workloads,
            ledger: &storage.ledger,
            reason: &reason,
        };
        let namespace = &members[0].object.key.namespace;
        let limit = |states: &[SourceState]| self.limit.limit(key, states);
        let (home_workload, awaited_home) = others.awaited_home(&members).unzip();
        let target = self.targets.get(key).ok_or(NotReady::Object)?;
        let helm = |source: &SourceKey| self.helm.answer(cluster.index, source);
        let facts = Facts {
            helm: &helm,
            trial: self.trials.of(namespace),
            limit: &limit,
            awaited_home,
            inspection: target.inspection,
            earlier_stage: others.earlier_stage(key, &members),
            now: cluster.now,
            settings: &cluster.settings.reloads,
            key,
            target: cluster.index.object(&key.object).ok_or(NotReady::Object)?,
            method: members[0].plan.method.as_ref(),
            attempt: &target.writes.attempt,
            unblocking: target.unblocking.as_ref().map_or(&Attempt::Untried, |writes| &writes.attempt),
            admission: self.slots.admission(key),
            has_had_its_turn: self.slots.has_had_its_turn(key),
            stored,
            members,
            random,
        };
        let decision = decide(&facts);
        let request = decision.actions.restart.clone().and_then(|write| request(&facts, write));
        for workload in facts.earlier_stage.map(|earlier| earlier.workload).into_iter().chain(home_workload) {
            self.stages.wait(key, workload);
        }
        Ok((decision, request))
    }

    /// A target that cannot be decided cannot be seen to stall, so its reload keeps a slot only until it would have.
    fn sit_out(&mut self, engine: &mut EngineRefs<'_>, key: &TargetKey, members: &[ObjectKey]) {
        let reload = self.reload_of(members).cloned();
        let timeout = engine.cluster.settings.reloads.rollout_timeout;
        let deadline = reload.as_ref().filter(|it| it.trouble.is_none()).map(|it| later(it.progressed(), timeout));
        let deadline = deadline.filter(|deadline| *deadline > engine.cluster.now);
        engine.agenda.schedule(Job::Decide(key.clone()), deadline);
        self.slots.set(key, deadline.map_or(SlotClaim::Unneeded, |_| SlotClaim::Taken), reload.as_ref());
        let entries = members.iter().filter_map(|member| self.storage.ledger.get(member));
        self.trials.set(key, &members[0].namespace, Participation::of_stored(entries));
        engine.agenda.decide(&self.limit.set(key, reload.as_ref().map(stored_limit_states).unwrap_or_default()));
        // Later stages go by the entry, so it must show a stage that has been changed or removed.
        for member in members {
            if let Some(stage) = engine.workloads.get(member).and_then(|resolved| resolved.stage) {
                self.amend(member, |entry| {
                    (entry.stage, entry.is_stage_by_policy) = (stage.number, stage.is_by_policy)
                });
            }
        }
    }

    fn carry_out(
        &mut self,
        engine: &mut EngineRefs<'_>,
        key: &TargetKey,
        members: &[ObjectKey],
        decision: Decision,
        request: Option<WriteRequest>,
    ) {
        let Decision { entries, status, claim, participation, limit_states, inspection, stale_pods, actions } =
            decision;
        let reload = entries.iter().find_map(|entry| entry.reload.clone());
        let has_new_stamp = match self.storage.ledger.put(members.iter().zip(entries).collect()) {
            Ok(has_new_stamp) => has_new_stamp,
            Err(too_large) => {
                self.sit_out(engine, key, members);
                return self.show(engine, key, Some(too_large));
            }
        };
        let target = self.targets.entry(key.clone()).or_default();
        (target.stale_pods, target.inspection) = (stale_pods, inspection);
        if has_new_stamp {
            target.writes.start_anew();
            self.storage.note_stamp(members, engine.cluster.now);
        }
        if let Some(request) = request
            && target.in_flight().is_none()
        {
            let is_unblocking = matches!(actions.restart, Some(Restart::Unblock { .. }));
            let writes = if is_unblocking { target.unblocking.get_or_insert_default() } else { &mut target.writes };
            writes.attempt = Attempt::InFlight { sent: engine.cluster.now };
            engine.effects.push(Effect::Write(request.into()));
        }
        if reload.is_some() && self.storage.has_stamps(members) != Ok(true) {
            self.unstored.insert(key.clone());
        }
        engine.agenda.schedule(Job::Decide(key.clone()), actions.wake);
        engine.effects.extend(self.helm.ask(key, &actions.helm, engine.cluster.index, self.storage.ledger.key()));
        self.slots.set(key, claim, reload.as_deref());
        self.trials.set(key, &members[0].namespace, participation);
        engine.agenda.decide(&self.limit.set(key, limit_states));
        self.ask_for_pods(engine, members, &actions);
        for milestone in actions.milestones {
            if matches!(milestone.step, MilestoneKind::Done(_))
                && self.has_busy_sibling(engine.workloads, key, &milestone.causes)
            {
                continue;
            }
            let causes = milestone.causes.iter().map(|cause| cause.within(&members[0].namespace)).collect();
            tell(engine, key, EventKind::Milestone(milestone.step), milestone.status, causes);
        }
        self.show(engine, key, Some(status));
    }

    /// Tells the listings which of the members' pods the decision wants listed or watched.
    fn ask_for_pods(&mut self, engine: &mut EngineRefs<'_>, members: &[ObjectKey], actions: &Actions) {
        for (position, member) in members.iter().enumerate() {
            let Some(object) = engine.cluster.index.object(member) else { continue };
            if actions.outdated.contains(&position) {
                self.listings.outdate(member);
            }
            let is_to_resolve = actions.to_resolve.contains(&position);
            if is_to_resolve {
                engine.agenda.resolve([member]);
            }
            let needs_pods = self.storage.ledger.get(member).is_some_and(Entry::needs_pods);
            // A list is kept only while something depends on it, since most workloads are at rest.
            if !needs_pods && !is_to_resolve && template_listing(object).is_none() {
                self.listings.drop_snapshot(member);
            }
            let since = actions.listings.get(&position).copied().into_iter().chain(self.template_listing(object)).min();
            self.listings.want(member, &object.uid, since);
            if actions.followed.contains(&position) {
                self.listings.follow(member);
            } else {
                self.listings.unfollow(member);
            }
        }
    }

    /// Whether another component of the same owner has yet to take up one of these sources. The last tells of success.
    fn has_busy_sibling(&self, workloads: &Workloads, key: &TargetKey, causes: &[SourceRef]) -> bool {
        let from_first = self.targets.range(TargetKey::without_path(key.object.clone())..);
        let siblings = from_first.map(|(other, _)| other).take_while(|other| other.object == key.object);
        let members = siblings.filter(|other| *other != key).flat_map(|other| workloads.members(other));
        members
            .filter_map(|member| self.storage.ledger.get(member))
            .flat_map(Entry::causes)
            .any(|it| causes.contains(it))
    }

    /// How recent a list a workload with bare pods needs to learn its template. `None` if the last list will do.
    fn template_listing(&self, object: &Object) -> Option<Timestamp> {
        let asked =
            self.listings.get(&object.key, &object.uid).and_then(|listing| Some(listing.snapshot.as_ref()?.asked));
        template_listing(object).filter(|since| asked < Some(*since))
    }

    fn show(&mut self, engine: &mut EngineRefs<'_>, key: &TargetKey, status: Option<Status>) {
        let has_reload = self.reload_of(engine.workloads.members(key)).is_some();
        match self.targets.entry(key.clone()).or_default().show(status.clone(), has_reload, engine.cluster.now) {
            Shown::Quietly => {}
            Shown::Again(due) => engine.agenda.schedule_by(Job::Decide(key.clone()), due),
            Shown::As(kind) => {
                if let Some(status) = status {
                    tell(engine, key, kind, status, Vec::new());
                }
            }
        }
    }
}

fn tell(engine: &mut EngineRefs<'_>, key: &TargetKey, kind: EventKind, status: Status, causes: Vec<SourceKey>) {
    // An owner that cannot be read has no UID for an Event, so its workload stands in.
    let mut objects = [&key.object].into_iter().chain(engine.workloads.members(key));
    if let Some(object) = objects.find_map(|key| engine.cluster.index.object(key)) {
        emit(engine.effects, Notice { object: object.key.clone(), uid: object.uid.clone(), kind, status, causes });
    }
}
