use std::sync::Arc;

use super::*;
use crate::{annotation::KeySet, model::GroupKind};

type Stored = BTreeMap<Prefix, String>;

fn key() -> Key {
    Key::new(b"fixture")
}

fn workload(number: usize) -> ObjectKey {
    ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", &format!("web-{number}"))
}

fn entry(value: u8) -> Entry {
    let digests = (0..40).map(|name| (format!("key-{name}").into(), key().digest(&[&[name, value]]))).collect();
    let record = Record { keys: KeySet::all(), digests: Some(Arc::new(digests)), gone: None };
    Entry { sources: [("Secret/tls".parse().unwrap(), record)].into(), ..Entry::default() }
}

/// Carries out at most `steps` of a flush's requests.
fn store(ledger: &mut Ledger, stored: &mut Stored, steps: usize) {
    let flush = ledger.flush();
    let deletes = steps.saturating_sub(flush.writes.len());
    if deletes >= flush.deletes.len() && steps >= flush.writes.len() {
        ledger.flushed(flush.edits);
    }
    stored.extend(flush.writes.into_iter().take(steps));
    flush.deletes.iter().take(deletes).for_each(|prefix| drop(stored.remove(prefix)));
}

fn filled(count: usize) -> (Ledger, Stored) {
    let (mut ledger, mut stored) = (Ledger::empty(key()), Stored::new());
    (0..count).for_each(|number| _ = ledger.put(&workload(number), entry(0)));
    store(&mut ledger, &mut stored, usize::MAX);
    (ledger, stored)
}

#[test]
fn splits_into_small_shards_and_rewrites_only_the_one_that_changed() {
    let (mut ledger, stored) = filled(400);
    assert!(stored.len() > 4 && stored.values().all(|text| text.len() <= SHARD_BYTES));
    let reopened = Ledger::open(key(), &stored).unwrap();
    assert!(reopened.losses().is_empty() && (0..400).all(|number| reopened.get(&workload(number)) == Some(&entry(0))));
    ledger.put(&workload(7), entry(1));
    assert_eq!(ledger.flush().writes.len(), 1);
}

#[test]
fn a_crash_at_any_point_of_a_split_loses_nothing_that_was_stored() {
    for steps in 0..10 {
        let (mut ledger, mut stored) = filled(20);
        (20..130).for_each(|number| _ = ledger.put(&workload(number), entry(0)));
        store(&mut ledger, &mut stored, steps);
        let mut reopened = Ledger::open(key(), &stored).unwrap();
        assert!(
            reopened.losses().is_empty() && (0..20).all(|number| reopened.get(&workload(number)).is_some()),
            "{steps}"
        );

        // What the crash left behind must not shadow a deeper split.
        (0..300).for_each(|number| _ = reopened.put(&workload(number), entry(1)));
        store(&mut reopened, &mut stored, usize::MAX);
        let reopened = Ledger::open(key(), &stored).unwrap();
        assert!((0..300).all(|number| reopened.get(&workload(number)) == Some(&entry(1))), "{steps}");
    }
}

#[test]
fn a_bad_shard_loses_only_its_own_workloads() {
    for (text, loss) in [(None, Loss::Missing), (Some("{\"format\":1,"), Loss::Corrupt)] {
        let (_, mut stored) = filled(200);
        let (prefix, _) = stored.pop_first().unwrap();
        stored.extend(text.map(|text| (prefix.clone(), text.to_owned())));
        let mut ledger = Ledger::open(key(), &stored).unwrap();
        assert_eq!(ledger.losses(), [(prefix.clone(), loss)]);
        assert!((0..200).map(workload).all(|key| ledger.has_lost(&key) == ledger.get(&key).is_none()));
        assert!((100..200).contains(&ledger.workloads().count()));
        assert_eq!(ledger.flush().writes.into_iter().map(|(prefix, _)| prefix).collect::<Vec<_>>(), [prefix]);
    }
}

#[test]
fn another_key_voids_the_digests_and_a_newer_format_is_refused() {
    let (_, stored) = filled(3);
    let ledger = Ledger::open(Key::new(b"other"), &stored).unwrap();
    assert_eq!((ledger.workloads().count(), ledger.losses()[0].1), (0, Loss::OtherKey));
    let newer = [(Prefix::default(), r#"{"format":2,"anything":[]}"#.to_owned())].into();
    assert_eq!(Ledger::open(key(), &newer).unwrap_err().format, 2);
}
