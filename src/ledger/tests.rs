use jiff::Timestamp;

use super::*;
use crate::{
    config::annotation::{Annotations, KeySet},
    evidence::{
        Baseline, Before, Listening, NodeCache, Nodes, PendingJudgement, PodSet, Progress, SelfWriteLoop, Suspects,
    },
    index::DataVersion,
    model::{Digest, GroupKind},
};

type Stored = BTreeMap<Part, String>;

fn key() -> Key {
    Key::new(b"fixture")
}

fn workload(number: usize) -> ObjectKey {
    ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", &format!("web-{number}"))
}

fn record(name: &str, keys: usize, value: usize) -> Record {
    let digest = Digest::of(&value.to_string());
    let digests = (0..keys).map(|name| (format!("key-{name:0>100}"), digest)).collect();
    let (source, data) = (format!("Secret/{name}").parse().unwrap(), Data::Present(DataVersion::of(digests).into()));
    Record { source, consumed: Some(KeySet::all()), keys: KeySet::all(), is_unmatched: false, data, cache: None }
}

/// With a small source of its own, and a large one that all share.
fn entry(number: usize, value: usize) -> Entry {
    Entry { records: vec![record("large", 40, value), record("own", 9, number * 10 + value)], ..Entry::default() }
}

fn put(ledger: &mut Ledger, numbers: std::ops::Range<usize>, value: usize) {
    for number in numbers {
        ledger.put(vec![(&workload(number), entry(number, value))]).unwrap();
    }
}

/// Carries out at most `steps` requests, in any order that the ledger allows. Gives how many there were.
fn store(ledger: &mut Ledger, stored: &mut Stored, steps: usize) -> usize {
    let (mut random, mut done) = (fastrand::Rng::with_seed(steps as u64), 0);
    while let Some((part, _)) = random.choice(ledger.writable().collect::<Vec<_>>()).filter(|_| done < steps) {
        let Some(Store { text, .. }) = ledger.begin_store(part) else { continue };
        stored.remove(&part);
        stored.extend(text.map(|text| (part, text)));
        ledger.end_store::<()>(part, &Ok(()));
        done += 1;
    }
    done
}

fn filled(count: usize) -> (Ledger, Stored) {
    let (mut ledger, mut stored) = (Ledger::empty(key()), Stored::new());
    put(&mut ledger, 0..count, 0);
    store(&mut ledger, &mut stored, usize::MAX);
    (ledger, stored)
}

fn apart(stored: &Stored) -> usize {
    stored.keys().filter(|part| matches!(part, Part::Digests(_))).count()
}

#[test]
fn splits_into_small_shards_and_rewrites_only_the_one_that_changed() {
    let (mut ledger, mut stored) = filled(400);
    assert!(stored.len() > 4 && stored.values().all(|text| text.len() <= SHARD_BYTES));
    assert_eq!(apart(&stored), 1);
    let reopened = Ledger::open(key(), &stored).unwrap();
    assert!(reopened.damage().is_empty() && reopened.writable().next().is_none());
    assert!((0..400).all(|number| reopened.get(&workload(number)) == Some(&entry(number, 0))));
    ledger.put(vec![(&workload(7), entry(8, 0))]).unwrap();
    assert_eq!(store(&mut ledger, &mut stored, usize::MAX), 1);
}

#[test]
fn a_large_entry_costs_its_neighbours_one_deletion() {
    let (mut ledger, mut stored) = filled(20);
    let records = (0..100).map(|number| record(&format!("many-{number:03}"), 9, number)).collect();
    let large = Entry { records, ..Entry::default() };
    ledger.put(vec![(&workload(20), large.clone())]).unwrap();
    let requests = store(&mut ledger, &mut stored, usize::MAX);
    let shards = stored.len() - apart(&stored);
    assert!(shards > 2 && requests == shards + 1, "{requests} requests for {shards} shards");
    assert_eq!(Ledger::open(key(), &stored).unwrap().get(&workload(20)), Some(&large));
}

#[test]
fn a_stored_half_waits_until_its_whole_is_deleted() {
    let (mut ledger, mut stored) = filled(20);
    put(&mut ledger, 20..150, 0);
    let whole = Part::Shard(Prefix::default());
    while stored.len() == 2 || !ledger.writable().any(|(part, _)| part == whole) {
        store(&mut ledger, &mut stored, 1);
    }
    put(&mut ledger, 150..400, 0);
    assert_eq!(ledger.writable().collect::<Vec<_>>(), [(whole, true)]);
}

#[test]
fn a_crash_at_any_point_loses_nothing_that_was_stored() {
    for steps in 0..14 {
        let (mut ledger, mut stored) = filled(20);
        put(&mut ledger, 0..150, 1);
        store(&mut ledger, &mut stored, steps);
        let mut reopened = Ledger::open(key(), &stored).unwrap();
        let is_whole = |number| (0..2).any(|value| reopened.get(&workload(number)) == Some(&entry(number, value)));
        assert!(reopened.damage().is_empty() && (0..20).all(is_whole), "{steps}");

        // What the crash left behind must not shadow a deeper split, nor stay for ever.
        put(&mut reopened, 0..300, 2);
        store(&mut reopened, &mut stored, usize::MAX);
        let reopened = Ledger::open(key(), &stored).unwrap();
        assert!((0..300).all(|number| reopened.get(&workload(number)) == Some(&entry(number, 2))), "{steps}");
        assert_eq!(apart(&stored), 1, "{steps}");
    }
}

#[test]
fn a_stamp_is_durable_only_once_a_new_leader_would_find_it() {
    for steps in 0..10 {
        let (mut ledger, mut stored) = filled(20);
        put(&mut ledger, 1..150, 1);
        let stamped = Entry { reload: busy().reload, ..entry(0, 1) };
        assert_eq!(ledger.put(vec![(&workload(0), stamped.clone())]), Ok(true));
        store(&mut ledger, &mut stored, steps);
        let is_found = Ledger::open(key(), &stored).unwrap().get(&workload(0)) == Some(&stamped);
        assert_eq!(ledger.awaited_by_stamp(&workload(0)).is_empty(), is_found, "{steps}");
    }
}

#[test]
fn a_bad_shard_loses_only_its_own_workloads() {
    for (text, loss) in [(None, Damage::Missing), (Some("{\"format\":2,"), Damage::Corrupt)] {
        let (_, mut stored) = filled(200);
        let (part, _) = stored.pop_first().unwrap();
        stored.extend(text.map(|text| (part, text.to_owned())));
        let ledger = Ledger::open(key(), &stored).unwrap();
        assert_eq!(ledger.damage(), [(part, loss)]);
        let is_lost =
            |key: &ObjectKey| matches!(ledger.damage()[0].0, Part::Shard(prefix) if prefix.covers(part::hash(key)));
        assert!((0..200).map(workload).all(|key| is_lost(&key) == ledger.get(&key).is_none()));
        assert!((100..200).contains(&ledger.entries().count()));
        assert_eq!(ledger.writable().map(|(part, _)| part).collect::<Vec<_>>(), [part]);
    }
}

#[test]
fn lost_digests_cost_only_the_record_of_their_source() {
    let (_, mut stored) = filled(3);
    let (part, _) = stored.pop_last().unwrap();
    let ledger = Ledger::open(key(), &stored).unwrap();
    assert_eq!(ledger.damage(), [(part, Damage::Missing)]);
    let records = &ledger.get(&workload(0)).unwrap().records;
    assert_eq!((&records[0].data, &records[1]), (&Data::Unread, &entry(0, 0).records[1]));
}

#[test]
fn another_key_voids_the_digests_and_a_newer_format_is_refused() {
    let (_, stored) = filled(3);
    let ledger = Ledger::open(Key::new(b"other"), &stored).unwrap();
    assert_eq!((ledger.entries().count(), ledger.damage()[0].1), (3, Damage::OtherKey));
    assert_eq!(ledger.entries().flat_map(|(_, entry)| entry.data_versions()).count(), 0);
    let newer = [(Part::Shard(Prefix::default()), r#"{"format":3,"anything":[]}"#.to_owned())].into();
    assert_eq!(Ledger::open(key(), &newer).unwrap_err().format, 3);
}

#[test]
fn what_cannot_be_stored_is_refused_and_harms_no_other() {
    let mut ledger = Ledger::empty(key());
    let with = |records: Vec<Record>| Entry { records, ..Entry::default() };
    let wide = |number: usize, bytes: usize| {
        let digests = [("k".repeat(bytes), Digest::of(&number.to_string()))].into_iter().collect();
        Record { data: Data::Present(DataVersion::of(digests).into()), ..record(&format!("s-{number:03}"), 0, 0) }
    };
    for large in [with((0..240).map(|number| wide(number, 4000)).collect()), with(vec![wide(0, MOST_BYTES)])] {
        let refusal = ledger.put(vec![(&workload(1), entry(1, 0)), (&workload(0), large)]).unwrap_err();
        assert!(refusal.message.starts_with("Deployment/web-0 needs more than 900 KiB"), "{refusal:?}");
        assert_eq!(ledger.entries().count(), 0);
    }
    let long_keys = |number| with(vec![wide(number, 800_000)]);
    let refused = (0..50).find_map(|number| ledger.put(vec![(&workload(number), long_keys(number))]).err());
    assert!(refused.unwrap().message.contains("32 MiB of stored state that one namespace may use"));
    assert!(ledger.put(vec![(&ObjectKey::new(&workload(0).kind, "other", "web"), long_keys(99))]).is_ok());
}

/// An entry in which every field is set.
fn busy() -> Entry {
    let (at, id, source) = (Timestamp::constant(1_800_000_000, 5), Digest::of("id"), record("db", 0, 0).source);
    let (keys, set) = (
        KeySet::from_iter(["a", "*.crt"]),
        PodSet { created: at..Timestamp::MAX, except: [id].into(), named: [id].into() },
    );
    let baseline = Baseline::Listed {
        date: Some(at),
        existing: set.clone(),
        running: PodSet::default(),
        restarts: [(id, 2)].into(),
    };
    let unlisted = Baseline::Unlisted(Before { version: 7, date: Some(at) });
    let judgement = PendingJudgement {
        is_creation: true,
        date: Some(at),
        only_users_of: Some((source.clone(), keys.clone())),
        among: set.clone(),
        undoes: Some(unlisted),
        ..PendingJudgement::undated()
    };
    let version = DataVersion { uid: Some(id), immutable: true, ..DataVersion::of([("a", id)].into_iter().collect()) };
    let deleted = Record {
        consumed: Some(KeySet::default()),
        keys: keys.clone(),
        data: Data::Deleted(Deletion { data_version: version.into(), at, baseline: baseline.clone() }.into()),
        cache: Some(
            NodeCache {
                data: Some(id),
                nodes: Nodes::Listed(
                    BTreeMap::from([(id, Some(crate::index::holders::SoleHolder { seat: id, occupant: id }))]).into(),
                ),
            }
            .into(),
        ),
        ..record("db", 0, 0)
    };
    let suspects = Suspects::Unlisted(judgement.into());
    let cause = Cause {
        certainty: Certainty::Certain,
        keys,
        written: Some(at),
        before: Some(id),
        baseline,
        suspects,
        is_delivered: false,
        summary: ChangedSource::named(&source),
        transition: None,
    };
    let delivery = Some(DeliveringRollout { at, new_template: Some(u64::MAX) });
    let reload = Reload {
        stamp: 3.into(),
        place: "place".into(),
        causes: [(source.clone(), Some(id))].into(),
        failed_on: vec![id],
        changed: at,
        started: at,
        repeated: true,
        phase: Phase::Evicting { pods: Some(3), progress: Progress { at, best: Some((1, 2)), is_stopped: false } },
        trouble: Some(Reason::PodsNotReady),
        health: PriorHealth::WasUnwell,
        has_unready_try: false,
        summary: PastReload::new(at, [ChangedSource::named(&source)].into_iter()),
    };
    let bare = |name, data| Record { consumed: None, is_unmatched: true, data, ..record(name, 0, 0) };
    Entry {
        uid: Some(id),
        adopts: true,
        records: vec![bare("absent", Data::Absent), deleted, bare("unread", Data::Unread)],
        patterns: vec![source.clone()],
        has_gaps: true,
        annotations: vec![(workload(1), Annotations::of([("a".into(), "b".into())]))],
        change: Some(
            Change {
                first: at,
                last: at,
                version: 5,
                causes: [(source.clone(), cause.into())].into(),
                delivery,
                progress: Progress::new(at).after(2, 0, at),
            }
            .into(),
        ),
        reload: Some(reload.into()),
        certificates: vec![OldCertificate { source: source.clone(), expires: at, pods: Suspects::Listed(set.clone()) }],
        stage: Some(0),
        suspects: vec![Suspects::Listed(set)],
        recent_starts: vec![(at, vec![source.clone()])],
        self_writes: [(source, SelfWriteLoop { count: 2, lag: None, listening: Listening::Until(at) })].into(),
        ..Entry::default()
    }
}

/// With the fields that came after the fixture.
fn busier() -> Entry {
    let mut entry = busy();
    let (source, at): (crate::model::SourceRef, _) = ("Secret/db".parse().unwrap(), Timestamp::constant(7, 0));
    let keys = KeySet::from_iter(["a"]);
    let summary = ChangedSource {
        keys: ["a", "b"].into_iter().collect(),
        writer: Some("helm".into()),
        resource_version: Some(9),
        source: source.clone(),
    };
    let past = PastReload { pods: 2, result: ReloadResult::Done, ..PastReload::new(at, [summary.clone()].into_iter()) };
    let cause = entry.change.as_mut().unwrap().causes.get_mut(&source).unwrap();
    let judgement =
        PendingJudgement { source: Some(source.clone()), date_clears: false, ..PendingJudgement::undated() };
    (cause.is_delivered, cause.summary, cause.suspects) = (true, summary, Suspects::Unlisted(judgement.into()));
    let (id, digests) = (Digest::of("id"), |keys| record("db", keys, 1).data_version().unwrap().digests.clone());
    let transition = Transition { from: digests(2), to: digests(40), keys: keys.clone(), release: Some(id) };
    cause.transition = Some(transition.clone());
    entry.reloading.insert(source.clone(), transition);
    let tried = crate::evidence::Try { target: workload(2), path: "path".into(), changes: vec![id], since: at };
    let failure = crate::evidence::FailedTry {
        tried: tried.clone(),
        stage: Some(1),
        outcome: crate::evidence::Consequence::Halt,
    };
    let last = super::Rotation { at, put_back: true };
    entry.rotations = [super::RotatedSource { source: source.clone(), last, earlier: vec![id] }].into();
    entry.lost = ["Secret/mesh/anchor".parse().unwrap()].into();
    entry.trial = Some(TrialRecord { failures: vec![failure], servers: vec![tried] }.into());
    let reload = entry.reload.as_mut().unwrap();
    (reload.health, reload.has_unready_try, reload.summary) = (PriorHealth::HasCrashed, true, past.clone());
    entry.self_writes.get_mut(&source).unwrap().lag = Some(std::time::Duration::from_secs(35));
    let write = crate::evidence::LastWrite {
        date: at,
        seen: crate::evidence::Before { version: 2, date: Some(at) },
        version: 3,
        is_creation: true,
        is_for_every_pod: true,
    };
    let used = crate::index::Use {
        source: source.clone(),
        keys: keys.clone(),
        required: true,
        required_keys: keys,
        is_read_once: true,
    };
    Entry {
        injected: [used].into(),
        unverified: [(source, crate::evidence::Unverified::Unlisted(write))].into(),
        is_stage_by_policy: true,
        reverted_at: Some("place".into()),
        history: [past].into(),
        ..entry
    }
}

#[test]
fn every_field_is_stored_and_what_a_later_version_adds_costs_nothing() {
    let (mut ledger, mut stored) = filled(1);
    ledger.put(vec![(&workload(1), busier())]).unwrap();
    store(&mut ledger, &mut stored, usize::MAX);
    let reopened = |from: &str, to: &str| {
        let edited: Stored = stored.iter().map(|(part, text)| (*part, text.replace(from, to))).collect();
        assert!(from == to || edited != stored, "{from}");
        let ledger = Ledger::open(key(), &edited).unwrap();
        assert_eq!(ledger.get(&workload(0)), Some(&entry(0, 0)), "{to}");
        let losses: Vec<Damage> = ledger.damage().iter().map(|(_, loss)| *loss).collect();
        assert_eq!(losses, Vec::from_iter(ledger.get(&workload(1)).is_none().then_some(Damage::Entries)), "{to}");
        ledger.get(&workload(1)).cloned()
    };
    assert_eq!(reopened("", ""), Some(busier()));
    assert_eq!(reopened(r#""adopts":true"#, r#""adopts":true,"future":[1]"#), Some(busier()));
    assert_eq!(reopened("PodsNotReady", "Future").unwrap().reload.unwrap().trouble, None);
    assert!(matches!(reopened("Evicting", "Future").unwrap().reload.unwrap().phase, Phase::Rolling { .. }));
    assert_eq!(reopened("Secret/unread", "Future/unread").unwrap().records.len(), 2);
    assert_eq!(reopened(r#""adopts":true"#, r#""adopts":"future""#), None);
}

/// The fixture is never edited. A field that `busy` gains later has its default there.
#[test]
fn the_fixture_of_format_2_opens_whole() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ledger-format-2.json");
    let parts: BTreeMap<String, String> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let stored: Stored = parts.into_iter().map(|(suffix, text)| (Part::from_suffix(&suffix).unwrap(), text)).collect();
    let ledger = Ledger::open(key(), &stored).unwrap();
    assert!(ledger.damage().is_empty());
    assert_eq!((ledger.get(&workload(0)), ledger.get(&workload(1))), (Some(&entry(0, 0)), Some(&busy())));
}
