//! What format 1 stored must open, whole, in every later version. The fixture is never edited.

use std::collections::BTreeMap;

use jiff::Timestamp;
use operator_reloader::{
    index::{Content, Pod},
    ledger::{Certainty, Data, Ledger, Part, Phase},
    model::{GroupKind, Key, ObjectKey, Reason},
};
use serde_json::Value;

const FIXTURE: &str = include_str!("fixtures/ledger-format-1.json");

fn web() -> ObjectKey {
    ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web")
}

fn fixture() -> BTreeMap<Part, String> {
    let shards: BTreeMap<String, Value> = serde_json::from_str(FIXTURE).unwrap();
    shards.iter().map(|(suffix, shard)| (Part::from_suffix(suffix).unwrap(), shard.to_string())).collect()
}

fn open(stored: &BTreeMap<Part, String>) -> Ledger {
    let ledger = Ledger::open(Key::new(b"fixture"), stored).unwrap();
    assert!(ledger.damage().is_empty());
    ledger
}

fn at(second: u32) -> Timestamp {
    format!("2026-03-02T12:00:{second:02}Z").parse().unwrap()
}

#[test]
fn the_stored_digests_match_the_same_data_today() {
    let ledger = open(&fixture());
    let today = Content::read(br#"{"metadata": {}, "data": {"password": "aHVudGVyMg=="}}"#, ledger.key()).unwrap();
    let record = ledger.get(&web()).unwrap().record(&"Secret/db".parse().unwrap()).unwrap();
    assert_eq!(record.data_version().unwrap().digests, today.data_version.digests);
}

#[test]
fn pending_work_opens_whole() {
    let ledger = open(&fixture());
    let entry = ledger.get(&web()).unwrap();
    assert!(matches!(
        entry.records.iter().map(|it| &it.data).collect::<Vec<_>>()[..],
        [Data::Absent, Data::Deleted(_), Data::Present(_)]
    ));
    assert_eq!((entry.patterns.len(), entry.recent_starts.len()), (1, 1));
    let (change, reload) = (entry.change.as_ref().unwrap(), entry.reload.as_ref().unwrap());
    let cause = change.causes.values().next().unwrap();
    assert_eq!((cause.certainty, change.first, change.delivery.unwrap().at), (Certainty::Certain, at(30), at(32)));
    assert_eq!((reload.trouble, reload.repeated), (Some(Reason::PodsNotReady), true));
    assert!(matches!(reload.phase, Phase::Evicting { pods: Some(3), .. }));

    let pods = [0, 1, 2, 3, 31, 32].map(|second| Pod { created: at(second), ..Pod::default() });
    assert_eq!(pods.each_ref().map(|pod| cause.suspects.contains(pod)), [true, true, true, true, true, false]);
    assert_eq!(pods.each_ref().map(|pod| entry.suspects[0].contains(pod)), [false, true, true, false, false, false]);
}

#[test]
fn each_shard_is_rewritten_in_place_and_a_crash_in_between_loses_nothing() {
    let mut stored = fixture();
    let entry = open(&stored).get(&web()).cloned();
    for _ in fixture() {
        let mut ledger = open(&stored);
        let (part, _) = ledger.writable().last().unwrap();
        stored.insert(part, ledger.begin_store(part).unwrap().text.unwrap()).unwrap();
        assert_eq!(open(&stored).get(&web()), entry.as_ref());
    }
    assert!(stored.values().all(|text| text.starts_with(r#"{"format":2,"#)));
    assert_eq!(open(&stored).writable().count(), 0);
}
