//! What format 1 stored must open, whole, in every later version. The fixture is never edited.

use jiff::Timestamp;
use operator_reloader::{
    index::Content,
    ledger::{Effect, Key, Ledger, Prefix},
    model::{GroupKind, ObjectKey, Reason},
};
use serde_json::Value;

const FIXTURE: &str = include_str!("fixtures/ledger-format-1.json");

fn web() -> ObjectKey {
    ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web")
}

fn open(suffixes: [&str; 2]) -> Ledger {
    let shards: Value = serde_json::from_str(FIXTURE).unwrap();
    let stored = suffixes.map(|suffix| (Prefix::from_suffix(suffix).unwrap(), shards[suffix].to_string()));
    Ledger::open(Key::new(b"fixture"), &stored.into()).unwrap()
}

#[test]
fn the_stored_digests_match_the_same_data_today() {
    let ledger = open(["-0", "-1"]);
    assert!(ledger.losses().is_empty());
    let secret = br#"{"metadata": {}, "data": {"password": "aHVudGVyMg=="}}"#;
    let today = Content::read(secret, ledger.key(), Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!(ledger.get(&web()).unwrap().sources[&"Secret/db".parse().unwrap()].digests, Some(today.digests));
}

#[test]
fn pending_work_opens_whole_and_goes_back_into_its_shard() {
    let mut ledger = open(["-0", "-1"]);
    let entry = ledger.get(&web()).unwrap().clone();
    assert_eq!(entry.change.as_ref().unwrap().effect(), Effect::Certain);
    assert_eq!(entry.reload.as_ref().unwrap().trouble, Some(Reason::PodsNotReady));
    ledger.remove(&web());
    ledger.put(&web(), entry);
    let shards: Value = serde_json::from_str(FIXTURE).unwrap();
    let [(prefix, text)] = &ledger.flush().writes[..] else { panic!("one shard changed") };
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), shards[prefix.suffix()]);
}
