//! Whether a change still needs a reload, and whether that may start now (rules 2, 4, 6 to 9, 12, 14 and 15).

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::{Attempt, Draft, RECENT, Reading, holds, pods};
use crate::{
    ledger::{Cause, Change, Digest, Effect, Entry, Reload, Span},
    model::{Moment, Reason, SourceRef, Status, later, listed},
    resolve::Means,
};

/// A change waits for quiet, but no longer than this many delays.
const MOST_DELAYS: u32 = 5;

impl Draft<'_> {
    fn place(&self) -> String {
        format!("{} {}", self.facts.key.object.short(), self.facts.key.path)
    }

    fn changes(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.out.entries.iter().enumerate().filter_map(|(position, entry)| Some((position, entry.change.as_deref()?)))
    }

    /// Gives the members one reload, as a crash between two shards can leave them with several. One that was bound
    /// for another target becomes a change again.
    pub(super) fn align_reloads(&mut self) {
        let place = self.place();
        for entry in &mut self.out.entries {
            if let Some(reload) = entry.reload.take_if(|reload| reload.place != place) {
                reopen(entry, &reload);
            }
        }
        if self.out.entries.len() > 1
            && let Some(newest) = self.reload().cloned()
        {
            self.update_reload(|reload| *reload = Reload { stale: reload.stale, ..newest.clone() });
        }
    }

    /// Drops each change that the pods show to have left nothing stale.
    pub(super) fn drop_delivered_changes(&mut self) {
        for (member, entry) in self.facts.members.iter().zip(&mut self.out.entries) {
            let Some(change) = &entry.change else { continue };
            let Some(snapshot) = member.pods.filter(|snapshot| snapshot.asked >= change.last.at) else { continue };
            let proves_nothing = snapshot.pods.is_empty()
                && match change.carried {
                    // A workload that was recreated may be about to adopt its predecessor's pods.
                    Some(_) => member.workload.rolling || snapshot.asked < member.object.seen.at,
                    // One that is scaled to zero is stamped like any other.
                    None => change.effect() == Effect::Certain && self.facts.means != Ok(&Means::Notify),
                };
            if !proves_nothing && pods::stale_by_change(change, member, snapshot).is_empty() {
                entry.change = None;
            }
        }
        if self.facts.means.is_err() {
            self.follow_changed_pods();
        }
    }

    /// While a change waits, someone else may replace the pods.
    fn follow_changed_pods(&mut self) {
        let wanted: Vec<(usize, Timestamp)> =
            self.changes().map(|(position, change)| (position, change.last.at)).collect();
        for (position, since) in wanted {
            self.pods_since(position, since.max(self.facts.members[position].object.seen.at));
        }
    }

    /// Starts a reload, or says why the changes are waiting.
    pub(super) fn start(&mut self, means: &Means) -> Option<Status> {
        self.changes().next()?;
        if let Some(status) = self.delay().or_else(|| self.carried()) {
            return Some(status);
        }
        let facts = self.facts;
        let hold = holds::on_starting(facts).or_else(|| holds::flapping(facts, &self.out.entries));
        let hold = hold.or_else(|| holds::not_admitted(facts));
        if let Some(hold) = hold {
            self.follow_changed_pods();
            return Some(self.wait_for(hold));
        }
        if *facts.attempt == Attempt::InFlight || !self.is_confirmed() || !self.is_out_of_doubt(means) {
            return Some(Status::new(Reason::Due, "about to reload"));
        }
        self.begin(means);
        None
    }

    fn delay(&mut self) -> Option<Status> {
        let policies = || self.facts.members.iter().map(|member| &member.plan.policy);
        let (delay, pause) =
            (policies().map(|policy| policy.delay).max()?, policies().map(|policy| policy.pause_period).max()?);
        let first = self.changes().map(|(_, change)| change.first).min()?;
        let last = self.changes().map(|(_, change)| change.last.at).max()?;
        let quiet = later(last, delay).min(later(first, delay.saturating_mul(MOST_DELAYS)));
        let (due, reason) = [(quiet, Reason::Delay), (later(first, pause), Reason::PausePeriod)]
            .into_iter()
            .max_by_key(|(due, _)| *due)?;
        (due > self.facts.now).then(|| {
            self.wake_at(due);
            Status::new(reason, format!("gathering further changes until {due:.0}"))
        })
    }

    /// Rule 8: waits for a rollout that began after the change, for as long as it runs.
    fn carried(&mut self) -> Option<Status> {
        let facts = self.facts;
        let mut deadline = Timestamp::MAX;
        for (position, change) in self.changes() {
            let ends = later(change.carried?, facts.settings.rollout_timeout);
            let member = &facts.members[position];
            if !member.workload.rolling || ends <= facts.now || member.plan.paused.is_some() {
                return None;
            }
            deadline = deadline.min(ends);
        }
        self.wake_at(deadline);
        self.follow_changed_pods();
        Some(Status::new(Reason::TemplateChanged, "a rollout that began after the change delivers it"))
    }

    /// A change that has just happened surely left stale pods. For any other, ask them first.
    fn is_confirmed(&mut self) -> bool {
        let now = self.facts.now;
        let is_plain = |change: &Change| {
            change.effect() == Effect::Certain && change.carried.is_none() && later(change.until, RECENT) > now
        };
        if self.changes().any(|(_, change)| is_plain(change)) {
            return true;
        }
        // The pods must be no older than a status which says that a carrying rollout has ended.
        let since = |position: usize, change: &Change| match change.carried {
            Some(_) => change.last.at.max(self.facts.members[position].object.seen.at),
            None => change.last.at,
        };
        let wanted: Vec<(usize, Timestamp)> =
            self.changes().map(|(position, change)| (position, since(position, change))).collect();
        wanted.into_iter().filter(|(position, since)| self.recent_pods(*position, *since).is_none()).count() == 0
    }

    /// Where new pods will not carry the stamp, only a later second tells them from the stale ones.
    fn is_out_of_doubt(&mut self, means: &Means) -> bool {
        let needs_wait = match means {
            Means::Patch(slot) => !slot.is_stamp_annotation(),
            Means::Variable(_) | Means::Evict => true,
            Means::Notify | Means::RunJob | Means::RecreateJob | Means::Webhook => false,
        };
        // From the first change, so that a source which never rests cannot put it off for ever.
        let clear =
            self.changes().map(|(_, change)| pods::out_of_doubt(change.until).min(later(change.first, RECENT))).max();
        match clear.filter(|clear| needs_wait && *clear > self.facts.now) {
            Some(clear) => self.wake_at(clear),
            None => return true,
        }
        false
    }

    pub(super) fn new_stamp(&self, means: &Means) -> Value {
        let random = format!("{:032x}", self.facts.random);
        match means {
            Means::Patch(slot) => slot.next_value(&random, self.facts.now),
            _ => random.into(),
        }
    }

    fn begin(&mut self, means: &Means) {
        let now = self.facts.now;
        let changed = self.changes().flat_map(|(_, change)| change.causes.keys());
        let mut causes = self.reload().map(|reload| reload.causes.clone()).unwrap_or_default();
        causes.extend(changed.map(|source| (source.clone(), self.fingerprint(source))));
        let mut failed_on = self.reload().map(|reload| reload.failed_on.clone()).unwrap_or_default();
        failed_on.retain(|change| causes.values().any(|current| *current == Some(*change)));
        let reload = Reload {
            stamp: self.new_stamp(means),
            place: self.place(),
            causes,
            failed_on,
            changed: self.out.entries.iter().filter_map(Entry::stale_since).min().unwrap_or(now),
            started: now,
            stale: None,
            written: None,
            repeated: false,
            evicting: None,
            trouble: None,
            error: None,
        };
        for entry in &mut self.out.entries {
            let spans =
                [entry.change.take().map(|change| change.span()), entry.reload.take().and_then(|reload| reload.stale)];
            entry.reload =
                Some(Box::new(Reload { stale: spans.into_iter().flatten().reduce(Span::join), ..reload.clone() }));
            entry.history.extend((self.facts.settings.brake_reloads > 0).then_some(now));
        }
    }

    fn fingerprint(&self, source: &SourceRef) -> Option<Digest> {
        self.facts.members.iter().flat_map(|member| &member.sources).find_map(|(candidate, reading)| match reading {
            Reading::Present(content) if candidate.source == *source => Some(content.fingerprint),
            _ => None,
        })
    }
}

pub(super) fn changed(causes: &BTreeMap<SourceRef, Option<Digest>>) -> String {
    format!("{} changed", listed(causes.keys()))
}

fn reopen(entry: &mut Entry, reload: &Reload) {
    let Some(Span { from, until }) = reload.stale else { return };
    let change = entry.change.get_or_insert_with(|| {
        let last = Moment { at: reload.started, version: 0 };
        Box::new(Change {
            first: reload.changed,
            last,
            from: until,
            until,
            dated: until,
            causes: BTreeMap::new(),
            carried: None,
        })
    });
    change.from = change.from.min(from.unwrap_or(until));
    let effect = if from.is_some() { Effect::Undone } else { Effect::Doubtful };
    for source in reload.causes.keys() {
        let cause = change.causes.entry(source.clone()).or_insert(Cause { effect, before: None });
        *cause = Cause { effect: cause.effect.max(effect), before: None };
    }
}
