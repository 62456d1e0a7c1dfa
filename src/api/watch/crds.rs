//! Tells the watch of an absent kind when to look for it again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::sync::{mpsc, watch};

use super::{Read, Watch};
use crate::{
    api::{Api, Detail},
    index::{Headed, WatchEvent, WatchId},
    model::GroupKind,
};

/// How often an absent kind is looked for when CRDs cannot be watched.
const POLL: Duration = Duration::from_secs(15);

/// How many times a CRD of each group has changed; `None` while CRDs cannot be watched.
#[derive(Clone)]
pub struct CrdChanges(watch::Receiver<Option<HashMap<String, u64>>>);

impl CrdChanges {
    /// Does without a watch of CRDs, so absent kinds are looked for at intervals.
    pub fn unwatched() -> Self {
        Self(watch::channel(None).1)
    }

    /// Watches CRDs for as long as the process runs, so that an absent kind costs no request until it may have come.
    pub fn watch(api: &Arc<Api>) -> Self {
        let (counts, receiver) = watch::channel(Some(HashMap::new()));
        let (events, mut inbox) = mpsc::channel(16);
        let id = WatchId { kind: GroupKind::new("apiextensions.k8s.io", "CustomResourceDefinition"), namespace: None };
        let read: Read<String> =
            Box::new(|json, _| serde_json::from_slice::<Headed>(json).map(|headed| headed.metadata.name));
        let watch = Watch {
            id,
            pinned_version: None,
            detail: Detail::Metadata,
            is_source: false,
            optional: true,
            is_mapped: false,
            read,
            serial: 0,
            events,
        };
        tokio::spawn(watch.run(api.clone(), Self::unwatched()));
        tokio::spawn(async move {
            let mut all: HashMap<String, u64> = HashMap::new();
            while let Some((_, event)) = inbox.recv().await {
                if let WatchEvent::Applied(name) = &event {
                    *all.entry(name.split_once('.').unwrap_or_default().1.into()).or_default() += 1;
                }
                if !matches!(event, WatchEvent::Listing) {
                    counts.send_replace((!matches!(event, WatchEvent::Failed(_))).then(|| all.clone()));
                }
            }
        });
        Self(receiver)
    }

    pub(super) fn count(&self, kind: &GroupKind) -> Option<u64> {
        count(&self.0.borrow(), kind)
    }

    /// Waits until the kind may have come, and says whether a CRD suggests so.
    pub(super) async fn changed(&mut self, kind: &GroupKind, seen: Option<u64>) -> bool {
        if seen.is_none() {
            tokio::time::sleep(POLL).await;
            return false;
        }
        self.0.wait_for(|counts| count(counts, kind) != seen).await.is_ok_and(|counts| counts.is_some())
    }
}

fn count(counts: &Option<HashMap<String, u64>>, kind: &GroupKind) -> Option<u64> {
    counts.as_ref().map(|counts| counts.get(&*kind.group).copied().unwrap_or(0))
}
