//! One source of a workload: whether it counts, and which of its keys.

use std::fmt;

use crate::{config::annotation::KeySet, index::Use, model::SourceRef};

/// A source that the pods use or an annotation names.
#[derive(Clone, Debug)]
pub struct CandidateSource {
    pub source: SourceRef,
    pub tracking: Tracking,
    pub consumed: Consumed,
    /// Some pods use it, or some of its keys, though their template does not.
    pub is_injected: bool,
    /// Empty where it is not read.
    pub keys: KeySet,
    /// A mapping says that a key which comes or goes is no change.
    pub existing_keys_only: bool,
    pub required: bool,
    pub required_keys: KeySet,
}

/// Which pods refer to a source, and the keys that they see.
#[derive(Clone, Debug, PartialEq)]
pub enum Consumed {
    /// Only an annotation names it.
    Unused,
    Template(KeySet),
    /// The template has moved on from some keys, or from all, and pods of an earlier one may still run.
    Earlier {
        current: KeySet,
        all: KeySet,
    },
}

impl Consumed {
    pub(super) fn of(current: Option<&Use>, earlier: Option<&KeySet>) -> Self {
        let current = current.map(|used| &used.keys);
        let has_moved_on = |earlier: &&KeySet| {
            current.is_none_or(|current| current != *earlier && !earlier.iter().all(|key| current.covers(key)))
        };
        match (current.cloned(), earlier.filter(has_moved_on)) {
            (current, Some(earlier)) => {
                let current = current.unwrap_or_default();
                Self::Earlier { all: current.iter().chain(earlier.iter()).collect(), current }
            }
            (current, None) => current.map_or(Self::Unused, Self::Template),
        }
    }

    /// Whether a new pod would use it.
    pub fn is_current(&self) -> bool {
        match self {
            Self::Unused => false,
            Self::Template(_) => true,
            Self::Earlier { current, .. } => !current.is_empty(),
        }
    }

    /// What any pod may see.
    pub fn keys(&self) -> Option<&KeySet> {
        match self {
            Self::Unused => None,
            Self::Template(keys) | Self::Earlier { all: keys, .. } => Some(keys),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    Named,
    Search,
    Auto,
    /// Tracked under `auto`, though the hot-reload annotation would spare it.
    Reloadable,
    /// Tracked under `auto`, though its writer is the operator, which may answer each rollout with a change.
    Owned,
    Unwatched,
    NotOptedIn,
    Excluded,
    Ignored,
    NotSelected,
    Unmatched,
    Generated,
    HotReloaded,
    Retired,
    Ours,
    InjectedFile,
    NotShared,
    OutOfScope,
}

impl CandidateSource {
    /// Whether only pods of an earlier template see any of these keys.
    pub fn is_only_earlier(&self, keys: &KeySet) -> bool {
        let Consumed::Earlier { current, .. } = &self.consumed else { return false };
        let is_unseen = current.is_empty() || !keys.is_all() && !keys.iter().any(|key| current.covers(key));
        is_unseen && self.tracking != Tracking::Named
    }
}

impl Tracking {
    pub fn is_tracked(self) -> bool {
        matches!(self, Self::Named | Self::Search | Self::Auto | Self::Reloadable | Self::Owned)
    }

    /// One write can bring both `match` and new data, so a source that lacks `match` is recorded too.
    pub fn is_read(self) -> bool {
        self.is_tracked() || self == Self::Unmatched
    }
}

impl fmt::Display for Tracking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Named => "a reload annotation names it",
            Self::Search => "search and match",
            Self::Auto => "auto",
            Self::Reloadable => "auto (the pods reread it, so operator-reloader.io/hot-reload would spare the restart)",
            Self::Owned => "auto (its owner has no mapping)",
            Self::HotReloaded => "the pods reload it by themselves",
            Self::Retired => "its owner has moved on to a newer revision",
            Self::Unwatched => "the controller is not set to watch this kind",
            Self::NotOptedIn => "no annotation covers it",
            Self::Excluded => "an exclude annotation names it",
            Self::Ignored => "it carries the ignore annotation",
            Self::NotSelected => "it does not match --resource-label-selector",
            Self::Unmatched => "it lacks the match annotation",
            Self::InjectedFile => {
                "a webhook injects it as a file, which its sidecar normally rereads; name it to reload"
            }
            Self::NotShared => "it does not exist, or its operator-reloader.io/shared-with leaves this namespace out",
            Self::OutOfScope => "the controller does not watch its namespace",
            Self::Ours => "it is the controller's own state",
            Self::Generated => "the operator generates or reloads it",
        })
    }
}
