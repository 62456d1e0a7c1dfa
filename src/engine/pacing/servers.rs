//! Looks up which Services a troubled canary addresses, once for each of its pods.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    config::settings::Selector,
    decide::trial::PATIENCE,
    engine::{
        messages::{Effect, Refusal, ServerQuery},
        pods::PodListings,
    },
    index::Index,
    model::later,
    plan::{TargetKey, cache::Workloads},
};

/// More sources than this are not searched for a server's name.
const MOST_SOURCES: usize = 32;

/// The lookups of one namespace, by the name of the canary's pod.
#[derive(Default)]
pub struct Lookups(BTreeMap<Box<str>, Lookup>);

enum Lookup {
    InFlight,
    Found(Vec<Selector>),
    /// No server shows until it is tried again, at this time.
    Failed(Timestamp),
}

/// What a lookup needs of the engine.
pub struct LookupContext<'a> {
    pub index: &'a Index,
    pub workloads: &'a Workloads,
    pub listings: &'a PodListings,
    pub effects: &'a mut Vec<Effect>,
    pub now: Timestamp,
}

impl Lookups {
    /// The targets whose pods the pod's Services select. `None` until that is known.
    pub fn servers(
        &mut self,
        namespace: &Arc<str>,
        canary: &TargetKey,
        pod: &str,
        context: &mut LookupContext<'_>,
    ) -> Option<Vec<TargetKey>> {
        let selectors = match self.0.get(pod) {
            Some(Lookup::InFlight) => return None,
            Some(Lookup::Found(selectors)) => selectors,
            Some(Lookup::Failed(retry)) if *retry > context.now => return Some(Vec::new()),
            failed => {
                let (answer, lookup) = match failed {
                    Some(_) => (Some(Vec::new()), Lookup::Failed(later(context.now, PATIENCE))),
                    None => (None, Lookup::InFlight),
                };
                self.0.insert(pod.into(), lookup);
                context.effects.push(Effect::FindServers(query(namespace, canary, pod, context.workloads)));
                return answer;
            }
        };
        let mut servers = Vec::new();
        for object in context.index.objects_in(namespace) {
            let listing = context.listings.get(&object.key, &object.uid);
            let mut pods = listing.and_then(|listing| listing.snapshot.as_ref()).into_iter().flat_map(|it| &it.pods);
            if pods.any(|pod| selectors.chunks(1).any(|selector| Selector::all_match(selector, &pod.labels))) {
                servers.extend(context.workloads.get(&object.key).and_then(|resolved| resolved.target()).cloned());
            }
        }
        Some(servers)
    }

    pub fn answered(&mut self, pod: Box<str>, result: Result<Vec<String>, Refusal>, now: Timestamp) {
        let lookup = match result {
            Ok(selectors) => Lookup::Found(selectors.iter().filter_map(|text| text.parse().ok()).collect()),
            Err(_) => Lookup::Failed(later(now, PATIENCE)),
        };
        self.0.insert(pod, lookup);
    }

    /// Forgets the lookups of every other pod.
    pub fn retain(&mut self, is_canary: impl Fn(&str) -> bool) {
        self.0.retain(|pod, _| is_canary(pod));
    }

    pub fn next_retry(&self, now: Timestamp) -> Option<Timestamp> {
        let retries = self.0.values().filter_map(|it| if let Lookup::Failed(retry) = it { Some(*retry) } else { None });
        retries.filter(|retry| *retry > now).min()
    }
}

fn query(namespace: &Arc<str>, canary: &TargetKey, pod: &str, workloads: &Workloads) -> ServerQuery {
    let members = workloads.members(canary).iter().filter_map(|member| workloads.get(member));
    let tracked = members.flat_map(|member| member.candidates()).filter(|candidate| candidate.tracking.is_tracked());
    // Which target goes first would tell a tenant something of a shared source's data.
    let local = tracked.map(|candidate| &candidate.source).filter(|source| !source.is_foreign());
    ServerQuery { namespace: namespace.clone(), pod: pod.into(), sources: local.take(MOST_SOURCES).cloned().collect() }
}
