//! Random histories beside a hostile tenant, without a right, and through a restore of etcd.

use crate::{
    cluster::{OWNER, SOURCES},
    history::{Action, History, for_each_seed},
    promises::consumed,
    tenant::{Manner, Tenant},
    world::TARGETS,
};

const EVERY: (u64, u64) = (0, 1);

#[test]
fn a_hostile_tenant_keeps_nobody_else_from_converging() {
    for_each_seed(0..6, EVERY, |mut history| {
        let manner = history.random.choice([Manner::Served, Manner::Refused, Manner::Hanging]).unwrap();
        println!("the tenant's requests are {manner:?}");
        history.world.server.tenant = Some(Tenant::new(history.world.cluster(), Manner::Served));
        history.world.wait(45.0);
        let tenant = history.world.server.tenant.as_mut().unwrap();
        assert!(tenant.stamps > 0, "the tenant makes no work");
        tenant.manner = manner;
        history.unfold(3..10);
        history.assert_honest();
        history.mend();
        (0..SOURCES.len()).for_each(|source| history.act(Action::Change("a"), source, 0));
        history.assert_converges(&TARGETS);
    });
}

#[test]
fn a_lost_right_stops_only_those_who_need_it_and_loses_nothing() {
    for_each_seed(0..60, EVERY, |mut history| {
        let kind =
            history.random.choice(["Secret", "Secret", "Prometheus", "StatefulSet", "Pod", "ReplicaSet"]).unwrap();
        let forbid = |history: &mut History, forbidden| {
            println!("forbidden: {forbidden:?}");
            history.world.server.forbidden = forbidden;
            history.world.process.break_watches(kind, history.world.server.cluster.now);
        };
        history.unfold(1..6);
        forbid(&mut history, Some(kind));
        history.unfold(1..6);
        history.assert_honest();
        history.mend();

        let is_spared = |target: &usize| match kind {
            "Secret" => consumed(&history.world.server.cluster, *target).iter().all(|(used, _)| used.source != 0),
            "Prometheus" | "StatefulSet" => *target != OWNER,
            _ => false,
        };
        history.assert_converges(&Vec::from_iter(TARGETS.into_iter().filter(is_spared)));
        forbid(&mut history, None);
        history.assert_converges(&TARGETS);
    });
}

#[test]
fn a_write_that_gets_a_resource_version_from_before_a_restore_reloads() {
    for_each_seed(0..8, EVERY, |mut history| {
        let backup = (history.world.cluster().objects.clone(), history.world.server.ledger.clone());
        let change_all = |history: &mut History| {
            (0..SOURCES.len()).for_each(|source| history.act(Action::Change("a"), source, 0));
            history.world.cluster().objects.sources.iter().map(|source| source.meta.version).collect::<Vec<_>>()
        };
        let versions = change_all(&mut history);
        history.assert_converges(&TARGETS);
        history.restore(backup);
        assert_eq!(change_all(&mut history), versions);
        history.assert_honest();
        history.assert_converges(&TARGETS);
    });
}

#[test]
fn changes_after_a_restore_reload() {
    for_each_seed(0..40, EVERY, |mut history| {
        let backup = (history.world.cluster().objects.clone(), history.world.server.ledger.clone());
        history.unfold(2..8);
        history.restore(backup);
        history.unfold(0..5);
        history.assert_honest();
        history.mend();
        history.assert_converges(&TARGETS);
    });
}
