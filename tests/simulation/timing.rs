//! The rules about time, each on the fake clock.

use operator_reloader::{engine::EventKind, model::Reason};

use crate::{
    cluster::{Data, POISON, Reference},
    tenant::{Manner, Tenant},
    world::{Setup, World},
};

/// Every workload uses all of the first source.
fn world(flags: &[&str]) -> World {
    let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
    let references = [(); 4].map(|()| vec![Reference { source: 0, key: None, optional: false }]);
    World::new(Setup { flags, references, ..Setup::default() })
}

impl World {
    fn change(&mut self, value: u32) {
        self.set_source(0, Some(Data::from([("a", value), ("b", 1)])));
    }

    fn restart_controller(&mut self) {
        self.crash();
        self.start();
    }
}

#[test]
fn a_reload_waits_for_quiet_but_no_longer_than_five_delays() {
    let mut world = world(&["--delay=10s", "--canary=false"]);
    for value in 2..9 {
        world.change(value);
        world.wait(7.0);
    }
    assert_eq!(world.stamps(), [0; 3]);
    world.wait(1.5);
    assert_eq!(world.stamps(), [1; 3]);
}

#[test]
fn a_delay_goes_on_through_a_restart() {
    let mut world = world(&["--delay=60s", "--canary=false"]);
    world.change(2);
    world.wait(50.0);
    world.restart_controller();
    world.wait(9.0);
    assert_eq!(world.stamps(), [0; 3]);
    world.wait(2.0);
    assert_eq!(world.stamps(), [1; 3]);
}

#[test]
fn readiness_waits_for_the_pods_of_a_first_record_but_not_for_those_of_a_reload() {
    let mut world = world(&["--delay=0s"]);
    world.server.lists_pods_slowly = true;
    world.change(2);
    world.wait(1.0);
    world.restart_controller();
    world.wait(1.0);
    assert!(world.process.engine.is_ready());

    world.crash();
    world.server.ledger.clear();
    world.start();
    world.wait(1.0);
    assert!(!world.process.engine.is_ready());
}

#[test]
fn a_change_that_is_undone_restarts_only_a_pod_that_started_in_between() {
    let mut world = world(&["--delay=10s"]);
    world.change(2);
    world.wait(2.0);
    let pod = world.cluster().pods_of(1).next().unwrap().meta.uid;
    world.cluster().kill(pod);
    world.wait(2.0);
    world.change(1);
    world.wait(60.0);
    assert_eq!(world.stamps(), [0, 1, 0]);
}

#[test]
fn changes_behind_a_window_give_one_reload_when_it_opens() {
    let mut world = world(&[]);
    world.annotate(0, "window", Some("Mon 22:00-06:00 Europe/Berlin"));
    for value in 2..5 {
        world.change(value);
        world.wait(3600.0);
    }
    world.restart_controller();
    world.wait(6.0 * 3600.0 - 10.0);
    assert_eq!((world.stamps()[0], world.reason(0)), (0, Some(Reason::Window)));
    world.wait(20.0);
    assert_eq!((world.stamps()[0], world.reason(0)), (1, Some(Reason::UpToDate)));
}

#[test]
fn a_pause_period_runs_from_the_first_change() {
    let mut world = world(&[]);
    let period = ("deployment.reloader.stakater.com/pause-period".into(), "5m".into());
    world.cluster().edit_target(0, |target| target.annotations.extend([period]));
    for value in 2..5 {
        world.change(value);
        world.wait(99.0);
    }
    assert_eq!((world.stamps()[0], world.reason(0)), (0, Some(Reason::PausePeriod)));
    world.wait(4.0);
    assert_eq!(world.stamps()[0], 1);
}

#[test]
fn the_brake_slows_a_source_that_never_rests_and_lands_its_last_value() {
    let mut world = world(&["--delay=0s"]);
    for value in 2..88 {
        world.change(value);
        world.wait(7.0);
    }
    // Three freely, since each is followed by a change as the pods start. Then after 30, 60, 120 and 240 seconds.
    assert_eq!((world.stamps()[0], world.reason(0)), (7, Some(Reason::Flapping)));
    let warning = world.process.notices.iter().find(|notice| notice.kind == EventKind::Held).unwrap();
    assert!(warning.status.message.contains("Secret/tls keeps changing, last written by \"user\""), "{warning:?}");
    world.wait(600.0);
    assert_eq!((world.stamps()[0], world.has_stale_pod(0)), (8, false));
}

#[test]
fn pods_that_write_their_own_source_wait_ever_longer() {
    let mut world = world(&["--delay=0s", "--canary=false"]);
    let (mut value, mut stamped) = (1, Vec::<u32>::new());
    // The next value comes ten seconds after each stamp, once the new pods have started.
    for second in 0..4 * 3600 {
        if second == stamped.last().map_or(0, |last| last + 10) {
            value += 1;
            world.change(value);
        }
        world.wait(1.0);
        stamped.extend((world.stamps()[0] > stamped.len()).then_some(second));
    }
    let waits: Vec<u32> = stamped.windows(2).map(|pair| pair[1] - pair[0] - 10).collect();
    assert_eq!(waits, [0, 0, 30, 60, 120, 240, 480, 960, 1920, 3840]);
}

#[test]
fn a_halt_spares_the_rest_until_the_source_is_corrected() {
    let mut world = world(&["--max-concurrent-rollouts=1", "--halt-after-failures=1", "--canary=false"]);
    world.change(POISON);
    world.wait(899.0);
    assert_eq!(
        [0, 1, 2].map(|target| world.reason(target) == Some(Reason::Queued)).iter().filter(|queued| **queued).count(),
        2
    );
    world.wait(10.0);
    world.restart_controller();
    world.wait(3600.0);
    let mut reasons = [0, 1, 2].map(|target| world.reason(target).unwrap());
    reasons.sort();
    assert_eq!((reasons, world.stamps().iter().sum()), ([Reason::Halted, Reason::Halted, Reason::PodsNotReady], 1));
    world.change(3);
    world.wait(60.0);
    assert_eq!(
        [0, 1, 2].map(|target| (world.reason(target), world.has_stale_pod(target))),
        [(Some(Reason::UpToDate), false); 3]
    );
}

#[test]
fn pausing_the_broken_target_does_not_lift_a_halt() {
    let mut world = world(&["--max-concurrent-rollouts=1", "--halt-after-failures=1"]);
    world.change(POISON);
    world.wait(1000.0);
    let broken = world.stamps().iter().position(|stamps| *stamps == 1).unwrap();
    world.cluster().edit_target(broken, |target| target.paused = true);
    world.wait(1000.0);
    assert_eq!((world.reason(broken), world.stamps().iter().sum()), (Some(Reason::Paused), 1));
}

#[test]
fn a_removed_stamp_is_written_once_more_and_then_reported() {
    let mut world = world(&["--on-revert=report"]);
    world.reverting[0] = true;
    world.change(2);
    world.wait(3600.0);
    assert_eq!((world.stamps()[0], world.reason(0)), (2, Some(Reason::StampRemoved)));
}

#[test]
fn a_new_leader_sends_no_more_unsent_stamps_than_the_cap_allows() {
    let mut world = world(&["--max-concurrent-rollouts=1"]);
    world.server.refuses_writes = true;
    world.change(2);
    // Each in turn gets the slot, stores a stamp, and gives the slot up as its write keeps failing.
    world.wait(100.0);
    assert_eq!(world.process.engine.ledger().unwrap().entries().filter(|(_, it)| it.reload.is_some()).count(), 4);
    world.crash();
    world.server.refuses_writes = false;
    world.start();
    world.wait(0.5);
    assert_eq!(world.stamps().iter().sum::<usize>(), 1);
    world.wait(60.0);
    assert_eq!(world.stamps(), [1; 3]);
}

#[test]
fn a_tenant_whose_source_never_rests_does_not_keep_the_only_slot() {
    for manner in [Manner::Served, Manner::Refused] {
        let mut world =
            world(&["--max-concurrent-rollouts=1", "--rollout-timeout=20s", "--brake-reloads=0", "--delay=1s"]);
        world.server.tenant = Some(Tenant::new(world.cluster(), Manner::Served));
        world.wait(10.0);
        world.server.tenant.as_mut().unwrap().manner = manner;
        world.change(2);
        world.wait(40.0);
        assert_ne!(world.stamps(), [0; 3], "{manner:?}");
    }
}
