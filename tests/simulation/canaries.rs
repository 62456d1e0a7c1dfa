//! A value that crashes every container reaches two targets at most, and a good one reaches them all.

use operator_reloader::model::Reason;

use crate::{
    cluster::{CRASHING, Data, Reference},
    world::{Setup, TARGETS, World},
};

/// Every workload uses all of the first source.
fn world(seed: u64, random: &mut fastrand::Rng) -> World {
    let mut pick = |flag: &str, values: &[&str]| format!("--{flag}={}", random.choice(values).unwrap());
    let flags = vec![
        pick("delay", &["0s", "2s"]),
        pick("max-concurrent-rollouts", &["0", "0", "1", "2"]),
        pick("halt-after-failures", &["0", "0", "2"]),
    ];
    let references = [(); 4].map(|()| vec![Reference { source: 0, key: None, optional: false }]);
    let stages = TARGETS.map(|_| Some(random.u32(..8)).filter(|stage| (1..3).contains(stage)));
    println!("seed {seed}: {flags:?}, stages {stages:?}");
    let mut world = World::new(Setup { seed, flags, references, stages, ..Setup::default() });
    for target in TARGETS.into_iter().filter(|_| random.u8(..5) == 0) {
        world.annotate(target, "strategy", Some("evict"));
    }
    world.wait(2.0);
    world
}

fn change(world: &mut World, value: u32) {
    world.set_source(0, Some(Data::from([("a", value), ("b", 1)])));
}

/// Lets about two minutes pass, with failovers.
fn stumble(world: &mut World, random: &mut fastrand::Rng) {
    for longest in [0.1, 1.0, 3.0, 10.0, 40.0] {
        world.wait(random.f64() * longest);
        if random.u8(..3) == 0 {
            world.crash();
            world.wait(random.f64() * longest);
            world.start();
        }
    }
    world.wait(90.0);
}

fn pods(world: &World, target: usize) -> Vec<u32> {
    world.server.cluster.pods_under(target).map(|pod| pod.meta.uid).collect()
}

#[test]
fn a_halt_holds_beside_stages_caps_and_evictions_and_a_correction_reaches_all() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = world(seed, &mut random);
        let before = TARGETS.map(|target| pods(&world, target));
        change(&mut world, CRASHING);
        // The change is on record before anything goes wrong, or putting it back would be one that nobody saw.
        world.wait(1.0);
        world.process.faulty = random.bool();
        stumble(&mut world, &mut random);

        let spared: Vec<usize> =
            TARGETS.into_iter().filter(|target| pods(&world, *target) == before[*target]).collect();
        assert!((1..3).contains(&spared.len()), "seed {seed}: the targets {spared:?} were spared");
        for target in TARGETS {
            let expected: &[Reason] =
                if spared.contains(&target) { &[Reason::Halted, Reason::Stage] } else { &[Reason::PodsFailing] };
            assert!(expected.contains(&world.reason(target).unwrap()), "seed {seed}: {:?}", world.reason(target));
        }

        let is_put_back = random.bool();
        change(&mut world, if is_put_back { 1 } else { 2 });
        stumble(&mut world, &mut random);
        world.process.faulty = false;
        world.wait(60.0);
        for target in TARGETS {
            assert_eq!(
                (world.reason(target), world.has_stale_pod(target)),
                (Some(Reason::UpToDate), false),
                "seed {seed}"
            );
            let is_kept = pods(&world, target) == before[target];
            assert_eq!(is_kept, is_put_back && spared.contains(&target), "seed {seed}, target {target}");
        }
    }
}
