//! Faults that a seed has found, each cut down to its steps. A seed itself changes with every new action.

use operator_reloader::model::Reason;

use crate::{
    cluster::{Data, REPLICAS, Reference},
    world::{Setup, World},
};

/// The first workload uses two sources, and the others use none.
fn world() -> World {
    let mut references: [Vec<Reference>; 4] = Default::default();
    references[0] = [0, 1].map(|source| Reference { source, key: None, optional: false }).into();
    let mut world = World::new(Setup { flags: vec!["--delay=500ms".into()], references, ..Setup::default() });
    world.wait(5.0);
    world
}

fn data(value: u32) -> Option<Data> {
    Some(Data::from([("a", value), ("b", 1)]))
}

/// Seed 4609. A pod that starts within two seconds of a write cannot be told from a stale one.
#[test]
fn no_pod_is_evicted_just_after_a_write_that_could_not_be_read() {
    let mut world = world();
    world.annotate(0, "strategy", Some("evict"));
    world.wait(5.0);
    world.set_source(1, data(2));
    world.wait(0.3);
    world.server.refuses_reads = true;
    world.set_source(0, data(2));
    let last_uid = world.cluster().last_uid;
    world.wait(1.0);
    world.crash();
    world.server.refuses_reads = false;
    world.start();
    world.wait(90.0);
    assert_eq!((world.reason(0), world.has_stale_pod(0)), (Some(Reason::UpToDate), false));
    assert_eq!((world.cluster().last_uid - last_uid) as usize, REPLICAS);
}

/// Seed 3810. To a new leader, a write that left the data as it was could have been two that undid each other. So
/// pods from the seconds after the last renewal of the Lease may be `Unverified`, but they are not replaced.
#[test]
fn a_label_just_before_a_crash_restarts_nothing() {
    let mut world = world();
    world.set_source(0, data(2));
    world.wait(2.0);
    world.set_source(0, data(2));
    world.wait(0.08);
    world.crash();
    world.start();
    world.wait(90.0);
    assert!(matches!(world.reason(0), Some(Reason::UpToDate | Reason::Unverified)), "{:?}", world.reason(0));
    assert_eq!((world.stamps(), world.has_stale_pod(0)), ([1, 0, 0], false));
}
