//! What dates alone say of a pod, where no controller has kept a record. They suggest staleness, and never prove it:
//! a manager's date also moves when it writes another key or a label.

use jiff::Timestamp;

use crate::index::{Pod, Start, Use, Writers};

/// A source, as its metadata shows it.
#[derive(Clone, Copy)]
pub enum Dates<'a> {
    Unlisted,
    Absent,
    Present { created: Timestamp, writers: &'a Writers },
}

/// Why a pod may hold old data. The later variants weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Unlisted,
    Undated,
    Deleted,
    SameSecond(Timestamp),
    /// One deploy wrote the source and its workload without replacing the pods, as a chart's new version does.
    Redeployed(Timestamp),
    Recreated(Timestamp),
    /// As `WrittenLater`, but the writer also owns labels or unused keys, and has one date for all.
    TouchedLater(Timestamp),
    WrittenLater(Timestamp),
}

impl Doubt {
    /// `None` for a pod that is fresh by the dates.
    pub fn about(pod: &Pod, used: &Use, source: Dates<'_>) -> Option<Self> {
        let (created, writers) = match (pod.start, source) {
            (Start::Unscheduled, _) => return None,
            (_, Dates::Unlisted) => return Some(Self::Unlisted),
            (Start::Running, Dates::Absent) if used.required => return Some(Self::Deleted),
            (_, Dates::Absent) => return None,
            (_, Dates::Present { created, writers }) => (created, writers),
        };
        let ran_before = pod.ran_before(Some(&used.source), created);
        match writers.last_date(|key| used.keys.covers(key)) {
            // A pod cannot start without a required source, so one that ran before it had its predecessor.
            _ if used.required && pod.created < created && ran_before => Some(Self::Recreated(created)),
            Some(written) if used.required && written == created => None,
            Some(written) if written > pod.created => Some(Self::WrittenLater(written)),
            Some(written) => (written == pod.created).then_some(Self::SameSecond(written)),
            None if !used.required && created > pod.created => Some(Self::WrittenLater(created)),
            None => Some(Self::Undated),
        }
    }

    pub fn is_likely(self) -> bool {
        matches!(self, Self::Recreated(_) | Self::TouchedLater(_) | Self::WrittenLater(_))
    }

    pub fn written(self) -> Option<Timestamp> {
        match self {
            Self::SameSecond(date)
            | Self::Redeployed(date)
            | Self::Recreated(date)
            | Self::TouchedLater(date)
            | Self::WrittenLater(date) => Some(date),
            Self::Unlisted | Self::Undated | Self::Deleted => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Doubt::*, *};
    use crate::model::{SourceKind, SourceRef};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn wrote(second: i64, key: &str) -> Value {
        json!({"time": at(second), "fieldsV1": {"f:data": {format!("f:{key}"): {}}}})
    }

    /// The pod was created at 100, and consumes the key `used`.
    fn doubt(start: Start, required: bool, source: Dates<'_>) -> Option<Doubt> {
        let (keys, source_ref) = (["used"].into_iter().collect(), SourceRef::new(SourceKind::Secret, "db"));
        let used = Use { source: source_ref, keys, required, required_keys: Default::default(), is_read_once: true };
        Doubt::about(
            &Pod {
                created: at(100),
                start,
                containers: [crate::index::Container::new(Some(at(105)), 0)].into(),
                ..Pod::default()
            },
            &used,
            source,
        )
    }

    #[test]
    fn a_source_that_exists() {
        let label = json!({"time": at(200), "fieldsV1": {"f:metadata": {"f:labels": {}}}});
        for (case, required, created, managers, expected) in [
            ("rotated", true, 10, vec![wrote(101, "used")], Some(WrittenLater(at(101)))),
            ("rotated before the pod", true, 10, vec![wrote(99, "used")], None),
            ("rotated in the pod's second", true, 10, vec![wrote(100, "used")], Some(SameSecond(at(100)))),
            ("relabelled", true, 10, vec![wrote(10, "used"), label], None),
            ("an unused key", true, 10, vec![wrote(10, "used"), wrote(200, "other")], None),
            ("installed with the pod", true, 100, vec![wrote(100, "used")], None),
            ("awaited by the pod", true, 105, vec![wrote(105, "used")], None),
            ("restored with its old dates", true, 200, vec![wrote(10, "used")], Some(Recreated(at(200)))),
            ("recreated under the pod", true, 200, vec![wrote(200, "used")], Some(Recreated(at(200)))),
            ("optional, and came later", false, 105, vec![wrote(105, "used")], Some(WrittenLater(at(105)))),
            ("optional, undated, and came later", false, 105, vec![], Some(WrittenLater(at(105)))),
            ("without managedFields", true, 10, vec![], Some(Undated)),
        ] {
            let source = json!({"metadata": {"creationTimestamp": at(created), "managedFields": managers}});
            let writers = &Writers::read(source.to_string().as_bytes()).unwrap();
            let dates = Dates::Present { created: at(created), writers };
            assert_eq!(doubt(Start::Running, required, dates), expected, "{case}");
            assert_eq!(doubt(Start::Unscheduled, required, dates), None, "{case}, for a pod without a node");
        }
    }

    #[test]
    fn a_source_that_is_not_there() {
        for (case, start, required, source, expected) in [
            ("it may not be listed", Start::Running, true, Dates::Unlisted, Some(Unlisted)),
            ("deleted under the pod", Start::Running, true, Dates::Absent, Some(Deleted)),
            ("the pod waits for it", Start::Pending, true, Dates::Absent, None),
            ("optional", Start::Running, false, Dates::Absent, None),
        ] {
            assert_eq!(doubt(start, required, source), expected, "{case}");
        }
    }
}
