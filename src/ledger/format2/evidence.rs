//! The types of `evidence`, to their stored form and back.

use std::{sync::Arc, time::Duration};

use super::stored;
use crate::{
    evidence::{
        Baseline, Before, LastWrite, Listening, NodeCache, Nodes, PendingJudgement, PodSet, SelfWriteLoop, Suspects,
        Unverified,
    },
    index::holders::SoleHolder,
};

impl From<PodSet> for stored::PodSet {
    fn from(PodSet { created, except, named }: PodSet) -> Self {
        Self { from: created.start, before: created.end, except, named }
    }
}

impl From<stored::PodSet> for PodSet {
    fn from(stored::PodSet { from, before, except, named }: stored::PodSet) -> Self {
        Self { created: from..before, except, named }
    }
}

impl From<Baseline> for stored::Baseline {
    fn from(baseline: Baseline) -> Self {
        match baseline {
            Baseline::Unlisted(Before { version, date }) => Self { version, date, ..Self::default() },
            Baseline::Listed { date, existing, running, restarts } => {
                Self { version: 0, date, listed: Some((existing.into(), running.into())), restarts }
            }
        }
    }
}

impl From<stored::Baseline> for Baseline {
    fn from(stored::Baseline { version, date, listed, restarts }: stored::Baseline) -> Self {
        match listed {
            None => Self::Unlisted(Before { version, date }),
            Some((existing, running)) => {
                Self::Listed { date, existing: existing.into(), running: running.into(), restarts }
            }
        }
    }
}

impl From<Suspects> for stored::Suspects {
    fn from(suspects: Suspects) -> Self {
        match suspects {
            Suspects::Listed(set) => Self { listed: Some(set.into()), ..Self::default() },
            Suspects::Unlisted(judgement) => {
                let PendingJudgement { source, date, date_clears, only_users_of, among, is_creation, undoes } =
                    *judgement;
                let among = (among != PodSet::all()).then(|| among.into());
                Self {
                    listed: None,
                    source,
                    date,
                    date_clears_none: !date_clears,
                    only_users_of,
                    among,
                    creation: is_creation,
                    undoes: undoes.map(Into::into),
                }
            }
        }
    }
}

impl From<stored::Suspects> for Suspects {
    fn from(stored: stored::Suspects) -> Self {
        if let Some(set) = stored.listed {
            return Self::Listed(set.into());
        }
        Self::Unlisted(Box::new(PendingJudgement {
            source: stored.source,
            date: stored.date,
            date_clears: !stored.date_clears_none,
            only_users_of: stored.only_users_of,
            among: stored.among.map_or_else(PodSet::all, Into::into),
            is_creation: stored.creation,
            undoes: stored.undoes.map(Into::into),
        }))
    }
}

impl From<Unverified> for stored::Unverified {
    fn from(unverified: Unverified) -> Self {
        match unverified {
            Unverified::Listed(set) => Self { listed: Some(set.into()), ..Self::default() },
            Unverified::Unlisted(LastWrite { date, seen, version, is_creation, is_for_every_pod }) => Self {
                listed: None,
                date,
                seen_date: seen.date,
                seen_version: seen.version,
                version,
                creation: is_creation,
                every_pod: is_for_every_pod,
            },
        }
    }
}

impl From<stored::Unverified> for Unverified {
    fn from(stored: stored::Unverified) -> Self {
        let stored::Unverified { listed, date, seen_date, seen_version, version, creation, every_pod } = stored;
        let seen = Before { version: seen_version, date: seen_date };
        match listed {
            Some(set) => Self::Listed(set.into()),
            None => {
                Self::Unlisted(LastWrite { date, seen, version, is_creation: creation, is_for_every_pod: every_pod })
            }
        }
    }
}

impl From<NodeCache> for stored::NodeCache {
    fn from(NodeCache { data, nodes }: NodeCache) -> Self {
        let Nodes::Listed(nodes) = nodes else { return Self { data, nodes: None } };
        let nodes = nodes.iter().map(|(node, sole)| (*node, sole.map(|sole| (sole.seat, sole.occupant))));
        Self { data, nodes: Some(nodes.collect()) }
    }
}

impl From<stored::NodeCache> for NodeCache {
    fn from(stored::NodeCache { data, nodes }: stored::NodeCache) -> Self {
        let Some(nodes) = nodes else { return Self { data, nodes: Nodes::Unlisted } };
        let nodes =
            nodes.into_iter().map(|(node, sole)| (node, sole.map(|(seat, occupant)| SoleHolder { seat, occupant })));
        Self { data, nodes: Nodes::Listed(Arc::new(nodes.collect())) }
    }
}

impl From<SelfWriteLoop> for stored::Echo {
    fn from(SelfWriteLoop { count, lag, listening }: SelfWriteLoop) -> Self {
        let until = if let Listening::Until(end) = listening { Some(end) } else { None };
        Self { count, lag_seconds: lag.map(|lag| lag.as_secs()), heard: listening == Listening::Heard, until }
    }
}

impl From<stored::Echo> for SelfWriteLoop {
    fn from(stored::Echo { count, lag_seconds, heard, until }: stored::Echo) -> Self {
        let listening = if heard { Listening::Heard } else { until.map_or(Listening::DuringReload, Listening::Until) };
        Self { count, lag: lag_seconds.map(Duration::from_secs), listening }
    }
}
