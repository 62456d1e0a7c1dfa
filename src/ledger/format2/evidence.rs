//! The types of `evidence`, to their stored form and back.

use super::stored;
use crate::evidence::{
    Baseline, Before, Listening, NodeCache, Nodes, PendingJudgement, PodSet, SelfWriteLoop, Suspects,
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
            Suspects::Unlisted(inquiry) => {
                let PendingJudgement { date, only_users_of, among, is_creation, undoes } = *inquiry;
                let among = (among != PodSet::all()).then(|| among.into());
                Self { listed: None, date, only_users_of, among, creation: is_creation, undoes: undoes.map(Into::into) }
            }
        }
    }
}

impl From<stored::Suspects> for Suspects {
    fn from(stored::Suspects { listed, date, only_users_of, among, creation, undoes }: stored::Suspects) -> Self {
        let (among, undoes) = (among.map_or_else(PodSet::all, Into::into), undoes.map(Into::into));
        let unlisted =
            || Self::Unlisted(PendingJudgement { date, only_users_of, among, is_creation: creation, undoes }.into());
        listed.map_or_else(unlisted, |set| Self::Listed(set.into()))
    }
}

impl From<NodeCache> for stored::NodeCache {
    fn from(NodeCache { data, nodes }: NodeCache) -> Self {
        Self { data, nodes: if let Nodes::Listed(nodes) = nodes { Some(nodes) } else { None } }
    }
}

impl From<stored::NodeCache> for NodeCache {
    fn from(stored::NodeCache { data, nodes }: stored::NodeCache) -> Self {
        Self { data, nodes: nodes.map_or(Nodes::Unlisted, Nodes::Listed) }
    }
}

impl From<SelfWriteLoop> for stored::Echo {
    fn from(SelfWriteLoop { count, listening }: SelfWriteLoop) -> Self {
        let until = if let Listening::Until(end) = listening { Some(end) } else { None };
        Self { count, heard: listening == Listening::Heard, until }
    }
}

impl From<stored::Echo> for SelfWriteLoop {
    fn from(stored::Echo { count, heard, until }: stored::Echo) -> Self {
        let listening = if heard { Listening::Heard } else { until.map_or(Listening::DuringReload, Listening::Until) };
        Self { count, listening }
    }
}
