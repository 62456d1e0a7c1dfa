//! A bad value costs one workload its pods at most, and a good one always arrives or is held with a remedy.

use std::time::Duration;

use operator_reloader::{
    ledger::ReloadResult,
    model::Reason::{self, *},
};

use crate::{
    fleet::{Behaviour, Behaviour::*, Fleet, Obstacle, Shape, Spec},
    history::for_each,
};

const BAD_VALUES: [Behaviour; 5] = [Exits(1), Exits(0), NeverReady, ServesBriefly, Behaviour::Unmakeable];

/// D surges, R recreates its pods, and S is a StatefulSet. A small letter has no probe.
fn specs(letters: &str) -> Vec<Spec> {
    let spec = |letter: char| {
        let shape = [('d', Shape::Surge), ('r', Shape::Recreate), ('s', Shape::Ordered), ('p', Shape::Parallel)];
        let (_, shape) = shape.into_iter().find(|(its, _)| letter.eq_ignore_ascii_case(its)).unwrap();
        Spec { has_probe: letter.is_uppercase(), ..Spec::of(shape) }
    };
    letters.chars().map(spec).collect()
}

fn fleet(specs: Vec<Spec>) -> Fleet {
    Fleet::new(0, &[], specs)
}

impl Fleet {
    fn rotate(&mut self, value: u32, behaviour: Behaviour) {
        (0..self.cluster.namespaces()).for_each(|namespace| self.cluster.write(namespace, &[("a", value, behaviour)]));
    }

    #[track_caller]
    fn assert_fresh(&self) {
        let stale: Vec<usize> = (0..self.stamps().len()).filter(|index| !self.cluster.is_fresh(*index)).collect();
        assert!(stale.is_empty() && self.reasons().iter().all(|it| *it == UpToDate), "{stale:?}, {:?}", self.reasons());
    }

    fn count(&self, reason: Reason) -> usize {
        self.reasons().into_iter().filter(|its| *its == reason).count()
    }
}

#[test]
fn each_way_to_be_bad_costs_one_workload_at_most_and_its_correction_reaches_all_once() {
    let slow_to_end = specs("SSSSS").into_iter().map(|spec| Spec { ending: Duration::from_secs(35), ..spec });
    for (specs, value, lost) in [
        (specs("DDDDSR"), Exits(1), 0),
        (specs("ddddsr"), Exits(1), 1),
        (specs("ddddsr"), Exits(0), 1),
        (specs("DDDSSR"), NeverReady, 0),
        (specs("DDDSSR"), ServesBriefly, 1),
        (specs("DDDSSR"), Behaviour::Unmakeable, 0),
        (slow_to_end.collect(), Exits(1), 1),
        (specs("SD"), Exits(1), 0),
        (specs("SSR"), NeverReady, 1),
    ] {
        let mut fleet = fleet(specs);
        fleet.rotate(2, value);
        fleet.wait(1200.0);
        assert_eq!((fleet.cluster.lost.len(), fleet.count(UpToDate)), (lost, 0), "{value:?}: {:?}", fleet.reasons());
        let before = fleet.stamps();
        fleet.rotate(3, Serves);
        fleet.wait(150.0);
        fleet.assert_fresh();
        assert!(fleet.stamps().iter().zip(before).all(|(now, before)| *now <= before + 1), "{value:?}");
    }
}

#[test]
fn a_good_value_costs_one_soak_and_a_slow_start_raises_no_alarm() {
    for (start, seconds) in [(1, 30.0), (40, 110.0)] {
        let specs = specs("DDDSSR").into_iter().map(|spec| Spec { start: Duration::from_secs(start), ..spec });
        let mut fleet = fleet(specs.collect());
        fleet.rotate(2, Serves);
        fleet.wait(seconds);
        fleet.assert_fresh();
        assert!(fleet.process.notices.iter().all(|notice| !notice.is_warning()));
    }
}

#[test]
fn a_lone_crash_loop_without_a_probe_is_never_current() {
    let mut fleet = fleet(specs("d"));
    fleet.rotate(2, Exits(1));
    fleet.wait(15.0);
    for _ in 0..1200 {
        fleet.wait(0.5);
        assert_eq!(fleet.reason(0), PodsFailing);
    }
}

#[test]
fn each_key_has_to_be_proven_by_a_pod_that_reads_it() {
    let mut specs = specs("DSSSSS");
    specs[1..].iter_mut().for_each(|spec| spec.keys = &["a", "b"]);
    let mut fleet = fleet(specs);
    fleet.cluster.write(0, &[("a", 2, Serves), ("b", 2, Exits(1))]);
    fleet.wait(300.0);
    assert_eq!((fleet.reason(0), fleet.cluster.lost.len(), fleet.count(Halted)), (UpToDate, 1, 4));
}

#[test]
fn a_halt_outlasts_other_keys_its_canaries_and_its_leader() {
    let mut fleet = fleet(specs("DDSR"));
    fleet.rotate(2, Exits(1));
    fleet.wait(60.0);
    fleet.cluster.write(0, &[("unused", 2, Serves), ("b", 2, Serves)]);
    (0..2).for_each(|canary| fleet.cluster.scale(canary, 0));
    fleet.wait(30.0);
    fleet.fail_over(5.0);
    fleet.wait(3600.0);
    assert_eq!((&fleet.reasons()[2..], &fleet.stamps()[2..]), (&[Halted; 2][..], &[0; 2][..]));
    fleet.cluster.resume(0);
    fleet.wait(1.0);
    assert_eq!(fleet.stamps(), [1; 4]);
}

#[test]
fn a_server_gets_the_password_that_its_clients_fail_without() {
    for (letters, without_server) in [("DDS", Exits(1)), ("ddS", Exits(1)), ("DDS", NeverReady), ("DSR", NeverReady)] {
        let mut specs = specs(letters);
        specs[2].is_server = true;
        let mut fleet = fleet(specs);
        fleet.cluster.without_server = Some(without_server);
        fleet.rotate(2, Serves);
        fleet.wait(200.0);
        fleet.assert_fresh();
    }
}

#[test]
fn a_server_proves_nothing_for_its_clients() {
    let mut specs = specs("DSRR");
    specs[1].is_server = true;
    let mut fleet = fleet(specs);
    fleet.cluster.without_server = Some(NeverReady);
    fleet.cluster.workloads[0].spec.start = Duration::from_secs(9999);
    fleet.rotate(2, Serves);
    fleet.wait(600.0);
    assert_eq!((fleet.stamps(), fleet.count(Unproven)), (vec![1, 1, 0, 0], 2));
}

#[test]
fn the_next_in_line_stays_unproven_when_a_second_canary_starts() {
    let mut fleet = fleet(specs("DDDS"));
    fleet.rotate(2, NeverReady);
    fleet.wait(180.0);
    assert_eq!((fleet.stamps(), fleet.count(Unproven)), (vec![1, 1, 0, 0], 2));
}

#[test]
fn a_canary_keeps_its_turn_when_another_key_changes() {
    for (replicas, ending, seconds) in [(1, 35, 5.0), (1, 1, 20.0), (3, 1, 20.0)] {
        for is_deployed in [false, true] {
            let spec = Spec { replicas, ending: Duration::from_secs(ending), ..Spec::of(Shape::Ordered) };
            let other_keys: &[&str] = if replicas == 1 { &["a"] } else { &["a", "b", "unused"] };
            let mut fleet = fleet(vec![Spec { keys: &["a", "b"], ..spec.clone() }, Spec { keys: other_keys, ..spec }]);
            fleet.rotate(2, NeverReady);
            fleet.wait(1.0);
            if is_deployed {
                fleet.cluster.deploy(0);
            }
            fleet.wait(seconds);
            fleet.cluster.write(0, &[("b", 2, Serves), ("unused", 2, Serves)]);
            fleet.wait(600.0);
            assert_eq!((fleet.stamps()[1], fleet.reason(1)), (0, Unproven), "{replicas}, {ending}, {is_deployed}");
        }
    }
}

#[test]
fn a_canary_keeps_its_turn_when_its_strategy_changes() {
    for (replicas, strategy, fails_over) in [(1, "evict", false), (2, "evict", true), (1, "notify", false)] {
        for seconds in [2.4, 3.0, 4.0, 10.0, 60.0] {
            let canary = Spec { replicas, ..Spec::of(Shape::Ordered) };
            let mut fleet = fleet(vec![canary, Spec::of(Shape::Ordered)]);
            fleet.rotate(2, NeverReady);
            fleet.wait(seconds);
            assert_eq!(fleet.stamps(), [1, 0]);
            fleet.cluster.set_strategy(0, strategy);
            if fails_over {
                fleet.fail_over(1.0);
            }
            fleet.wait(600.0);
            assert_eq!((fleet.stamps()[1], fleet.reason(1)), (0, Unproven), "{replicas}, {strategy}, {seconds}");
        }
    }
}

#[test]
fn a_canary_that_is_no_longer_reloaded_lets_a_good_value_pass() {
    let mut fleet = fleet(vec![Spec { keys: &["a", "b"], ..Spec::of(Shape::Ordered) }, Spec::of(Shape::Ordered)]);
    fleet.rotate(2, Serves);
    fleet.wait(8.0);
    fleet.cluster.set_strategy(0, "notify");
    fleet.cluster.write(0, &[("b", 2, Serves)]);
    fleet.wait(60.0);
    assert!(fleet.cluster.is_fresh(1), "{:?}", fleet.reasons());
}

#[test]
fn a_deploy_keeps_its_turn_through_another_keys_change_and_a_failover() {
    for replicas in [1, 2] {
        for seconds in [0.0, 0.5, 1.5] {
            let deployed = Spec { replicas, keys: &["a", "b"], ..Spec::of(Shape::Ordered) };
            let mut fleet = fleet(vec![deployed, Spec::of(Shape::Ordered)]);
            fleet.rotate(2, NeverReady);
            fleet.wait(0.5);
            fleet.cluster.deploy(0);
            fleet.wait(10.0);
            fleet.cluster.write(0, &[("b", 2, Serves)]);
            fleet.wait(seconds);
            fleet.fail_over(1.0);
            fleet.wait(600.0);
            assert_eq!((fleet.stamps()[1], fleet.reason(1)), (0, Unproven), "{replicas}, {seconds}");
        }
    }
}

#[test]
fn a_deploy_holds_a_copy_back_during_the_delay_and_through_a_failover() {
    for seed in 0..12 {
        let deployed = Spec { namespace: 1, keys: &["a", "b"], ..Spec::of(Shape::Ordered) };
        let mut fleet = Fleet::new(seed, &[], vec![deployed, Spec::of(Shape::Ordered)]);
        fleet.rotate(2, NeverReady);
        fleet.wait(0.5);
        fleet.cluster.deploy(0);
        fleet.wait(10.0);
        fleet.cluster.write(1, &[("b", 2, Serves)]);
        fleet.wait(0.5);
        fleet.fail_over(1.0);
        fleet.wait(200.0);
        assert_eq!(fleet.stamps()[1], 0, "seed {seed}");
    }
}

#[test]
fn the_history_calls_no_reload_done_whose_pods_recovered_on_a_later_value() {
    for seconds in (20..44).step_by(2) {
        let mut fleet = fleet(vec![Spec { replicas: 2, ..Spec::of(Shape::Surge) }; 3]);
        fleet.rotate(2, Exits(1));
        fleet.wait(seconds.into());
        fleet.rotate(3, Serves);
        fleet.wait(200.0);
        fleet.assert_fresh();
        for summary in fleet.process.engine.summaries().filter(|summary| summary.history.len() > 1) {
            assert_ne!(summary.history[1].result, ReloadResult::Done, "after {seconds} s");
        }
    }
}

#[test]
fn one_value_that_two_targets_were_trying_is_no_lease() {
    let mut fleet = fleet(specs("DDSS"));
    fleet.rotate(2, Serves);
    fleet.wait(1.0);
    (0..2).for_each(|index| fleet.cluster.deploy(index));
    fleet.wait(8.0);
    fleet.rotate(3, Exits(1));
    fleet.wait(300.0);
    assert_eq!(fleet.stamps()[2..], [0, 0]);
}

fn databases(namespaces: usize) -> Fleet {
    fleet((0..namespaces).map(|namespace| Spec { namespace, ..Spec::of(Shape::Ordered) }).collect())
}

#[test]
fn copies_share_one_trial_and_no_namespace_holds_the_others_for_good() {
    let mut fleet = databases(40);
    fleet.rotate(2, Exits(1));
    fleet.wait(400.0);
    fleet.fail_over(5.0);
    fleet.wait(400.0);
    assert_eq!((fleet.cluster.lost.len(), fleet.count(Halted)), (1, 39));
    let mut statuses = fleet.process.engine.statuses();
    assert!(statuses.all(|(key, status)| status.message.matches("team-").count()
        == status.message.matches(&*key.object.namespace).count()));
    drop(statuses);
    fleet.wait(200.0);
    assert_eq!(fleet.cluster.lost.len(), 2);
    fleet.rotate(3, Serves);
    fleet.wait(100.0);
    fleet.assert_fresh();
}

#[test]
fn a_namespace_that_never_held_the_credential_has_no_say() {
    let mut fleet = databases(2);
    fleet.cluster.write(0, &[("a", 7, Serves)]);
    fleet.wait(60.0);
    fleet.cluster.write(0, &[("a", 2, Exits(1))]);
    fleet.wait(60.0);
    fleet.cluster.write(1, &[("a", 2, Serves)]);
    fleet.wait(30.0);
    assert_eq!(fleet.reasons(), [PodsFailing, UpToDate]);
}

#[test]
fn a_canary_that_cannot_start_a_pod_passes_the_turn_on() {
    for (obstacle, letters, stamps) in [
        (Obstacle::Unschedulable, "DS", [1, 1]),
        (Obstacle::Refused, "DD", [1, 1]),
        // A StatefulSet's pod might be refused too, once its old one has gone.
        (Obstacle::Refused, "DS", [1, 0]),
    ] {
        let mut specs = specs(letters);
        specs[0].obstacle = Some(obstacle);
        let mut fleet = fleet(specs);
        fleet.rotate(2, Serves);
        fleet.wait(if obstacle == Obstacle::Refused { 10.0 } else { 70.0 });
        assert_eq!(fleet.stamps(), stamps, "{obstacle:?}, {letters}");
    }
}

#[test]
fn a_lease_that_rotates_faster_than_a_trial_still_arrives() {
    let mut fleet = Fleet::new(0, &["--brake-reloads=0"], specs("DSR"));
    for value in 2..5 {
        assert_eq!(fleet.stamps()[1..], [0, 0]);
        fleet.rotate(value, Serves);
        fleet.wait(10.0);
    }
    assert_eq!(fleet.stamps(), [3, 1, 1]);
}

#[test]
fn three_bad_values_in_a_row_are_no_lease() {
    for value in [NeverReady, Exits(1)] {
        let mut fleet = Fleet::new(0, &["--brake-reloads=0"], specs("DSR"));
        for number in 2..8 {
            fleet.rotate(number, value);
            fleet.wait(10.0);
        }
        assert_eq!(fleet.stamps()[1..], [0, 0], "{value:?}");
    }
}

#[test]
fn a_second_rotation_leaves_one_of_two_parallel_pods_ready() {
    for seconds in (0..80).step_by(4) {
        let mut fleet = fleet(vec![Spec { replicas: 2, start: Duration::from_secs(25), ..Spec::of(Shape::Parallel) }]);
        fleet.rotate(2, Serves);
        for tick in 0..400 {
            if tick == seconds * 2 {
                fleet.rotate(3, Serves);
            }
            fleet.wait(0.5);
            assert!(fleet.cluster.workloads[0].pods.iter().any(|pod| pod.is_available()), "after {seconds} s");
        }
        fleet.assert_fresh();
    }
}

fn random_specs(random: &mut fastrand::Rng, value: Behaviour) -> Vec<Spec> {
    let mut specs = Vec::new();
    for namespace in 0..random.usize(1..4) {
        let first = specs.len();
        for _ in 0..random.usize(1..6) {
            let shape =
                random.choice([Shape::Surge, Shape::Surge, Shape::Recreate, Shape::Ordered, Shape::Parallel]).unwrap();
            let obstacle = random.choice([Obstacle::Refused, Obstacle::Unschedulable]);
            specs.push(Spec {
                namespace,
                replicas: random.usize(1..4),
                // Nothing can tell that a container without a probe does not serve.
                has_probe: value == NeverReady || random.u8(..3) > 0,
                keys: random.choice([&["a"][..], &["a"], &["b"], &["a", "b"]]).unwrap(),
                start: Duration::from_secs(random.choice([1, 1, 4, 40]).unwrap()),
                ending: Duration::from_secs(random.choice([0, 1, 35]).unwrap()),
                obstacle: obstacle.filter(|_| shape == Shape::Surge && random.u8(..8) == 0),
                ..Spec::of(shape)
            });
        }
        specs[first].is_server = random.u8(..5) == 0;
    }
    specs
}

/// Writes the copies a moment apart, and lets ten minutes pass with failovers.
fn rotate_and_stumble(fleet: &mut Fleet, random: &mut fastrand::Rng, values: &[(&'static str, u32, Behaviour)]) {
    for namespace in 0..fleet.cluster.namespaces() {
        fleet.cluster.write(namespace, values);
        fleet.wait(random.f64());
    }
    fleet.process.faulty = random.bool();
    for longest in [3.0, 10.0, 40.0, 120.0] {
        fleet.wait(random.f64() * longest);
        if random.u8(..3) == 0 {
            fleet.fail_over(random.f64() * 10.0);
        }
    }
    fleet.process.faulty = false;
    fleet.wait(450.0);
}

#[test]
fn no_fleet_loses_more_than_the_bound_or_waits_without_a_remedy() {
    for_each(0..60, (0, 1), |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let value = random.choice(BAD_VALUES).unwrap();
        let specs = random_specs(&mut random, value);
        println!("{value:?} for {specs:#?}");
        let delay = format!("--delay={}s", random.choice([0, 2]).unwrap());
        let mut fleet = Fleet::new(seed, &[&delay], specs.clone());
        rotate_and_stumble(&mut fleet, &mut random, &[("a", 2, value), ("b", 2, Serves)]);

        let mut lost_without_a_free_canary = 0;
        for namespace in 0..fleet.cluster.namespaces() {
            let readers = || specs.iter().filter(|spec| spec.namespace == namespace && spec.keys.contains(&"a"));
            let lost = fleet.cluster.lost.iter().filter(|it| specs[**it].namespace == namespace).map(|it| &specs[*it]);
            let (servers, others): (Vec<&Spec>, Vec<&Spec>) = lost.partition(|spec| spec.is_server);
            let has_free_canary = readers().any(|spec| spec.is_free() && spec.obstacle.is_none());
            let bound = usize::from(!has_free_canary || value == ServesBriefly);
            assert!(others.len() <= bound, "team-{namespace} lost {others:?} beside {servers:?}");
            lost_without_a_free_canary += if has_free_canary { 0 } else { others.len() };
        }
        assert!(lost_without_a_free_canary <= 1, "copies cost {lost_without_a_free_canary} workloads");
        for (index, spec) in specs.iter().enumerate() {
            assert!(fleet.reason(index) != UpToDate || !spec.keys.contains(&"a"), "w{index} is current on a bad value");
        }

        let before = fleet.stamps();
        rotate_and_stumble(&mut fleet, &mut random, &[("a", 3, Serves)]);
        for (index, spec) in specs.iter().enumerate().filter(|(index, _)| !fleet.cluster.is_fresh(*index)) {
            let is_obstructed = specs.iter().any(|other| other.obstacle == Some(Obstacle::Refused));
            let is_told = is_obstructed && fleet.reason(index) == Unproven;
            assert!(spec.obstacle.is_some() || is_told, "w{index} is left {:?}", fleet.reason(index));
        }
        (0..fleet.cluster.namespaces()).for_each(|namespace| fleet.cluster.resume(namespace));
        fleet.wait(400.0);
        for (index, _) in specs.iter().enumerate().filter(|(_, spec)| spec.obstacle.is_none()) {
            assert!(
                fleet.cluster.is_fresh(index) && fleet.reason(index) == UpToDate,
                "w{index} ends {:?}",
                fleet.reason(index)
            );
            assert!(fleet.stamps()[index] <= before[index] + 1, "w{index} is restarted twice for the correction");
        }
    });
}
