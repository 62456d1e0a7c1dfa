//! Nothing is lost and nothing is repeated, whatever fails along the way.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use e2e::admission::{self, Denial};
use e2e::fleet::{Fleet, Tally, Trouble};
use e2e::prelude::*;
use e2e::proxy::{Fault, Interruption, Proxy};

/// 56 Deployments on one Secret. A control plane of their own keeps their rollouts out of the other tests' queues,
/// and one fleet goes through every trouble because creating it costs as much as a rotation.
#[test]
fn each_of_56_deployments_is_replaced_exactly_once_through_every_trouble() {
    let mut fleet = Fleet::start(&Cluster::start().namespace("fleet"), 1, 56);
    let denied = Trouble::Denied(Duration::from_secs(20));
    for trouble in
        [Trouble::Kill, Trouble::Failover, Trouble::BadNetwork, Trouble::Conflicts, denied, Trouble::ApiServerRestart]
    {
        eprintln!("rotating through {trouble:?}");
        assert_eq!(fleet.rotate_through(trouble), Tally { lost: 0, spare: 0 }, "through {trouble:?}");
    }
}

fn rotate(ns: &Namespace, token: &str) {
    ns.apply(secret("db", &[("token", token)]));
}

#[test]
fn a_deployment_that_stays_denied_delays_no_other() {
    let ns = Namespace::new("denied");
    rotate(&ns, "old");
    let [first, denied, last] = ["a", "b-denied", "c"].map(|name| ns.run(deployment(name, 1).auto().uses_secret("db")));
    let controller = ns.controller().start();
    let denial = Denial::new(&controller, &ns, "Deployment", "b-denied");

    rotate(&ns, "new");
    let others = [first.replaced(), last.replaced()];
    assert!(ns.event("b-denied", "ReloadFail", "WriteFailed").contains(admission::MESSAGE));
    denied.assert_kept();

    denial.lift();
    denied.replaced_once(&controller);
    others.iter().for_each(Pods::assert_kept);
}

/// The Deployment `web`, on the Secret `db` and the ConfigMap `app`, and a controller behind a proxy.
fn proxied(hint: &str, args: &[&str]) -> (Namespace, Pods, Proxy, Controller) {
    let ns = Namespace::new(hint);
    rotate(&ns, "old");
    ns.apply(config_map("app", &[("mode", "old")]));
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db").uses_config_map("app"));
    let proxy = Proxy::start(&ns.cluster);
    let controller = args.iter().fold(ns.controller().server(&proxy.url), |launch, arg| launch.arg(*arg)).start();
    (ns, pods, proxy, controller)
}

/// The pauses between the attempts at a patch whose first `failures` meet `fault`.
fn pauses_after(hint: &str, fault: Fault, failures: usize) -> Vec<Duration> {
    let (ns, pods, proxy, _controller) = proxied(hint, &[]);
    let (attempt, attempts) = mpsc::channel();
    let mut faults = std::iter::repeat_n(fault, failures);
    proxy.inject(move |call| {
        call.patches("deployments").then(|| attempt.send(Instant::now())).and_then(|_| faults.next())
    });
    rotate(&ns, "new");
    pods.replaced();
    attempts.try_iter().collect::<Vec<_>>().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn retry_after_is_honoured() {
    let pauses = pauses_after("retry-after", Fault::Throttle(4), 1);
    assert!(pauses[0] >= Duration::from_secs(4), "{pauses:?}");
}

#[test]
fn the_back_off_grows() {
    let pauses = pauses_after("back-off", Fault::ServerError, 6);
    assert!(pauses[5] > *pauses.iter().min().unwrap() * 3, "{pauses:?}");
}

#[test]
fn a_dead_watch_is_noticed_and_its_missed_change_is_delivered() {
    let (ns, pods, proxy, controller) = proxied("dead-watch", &[]);
    proxy.inject(|call| call.path.ends_with("secrets").then_some(Fault::Hang));
    proxy.interrupt("secrets", Interruption::Silence);
    rotate(&ns, "new");

    let secrets = [r#"kind="Secret""#];
    until("the watch to be reported down", || controller.metric("operator_reloader_watch_up", &secrets) == 0.0);
    pods.assert_kept();

    proxy.heal();
    pods.replaced_once(&controller);
    assert!(controller.metric("operator_reloader_watch_restarts_total", &secrets) > 0.0);
}

#[test]
fn a_relist_notices_a_deletion_and_restarts_nothing() {
    let (ns, pods, proxy, controller) = proxied("relist", &[]);
    proxy.inject(|call| call.path.ends_with("secrets").then_some(Fault::ServerError));
    proxy.interrupt("secrets", Interruption::Reset);
    until("the watch to fail", || !proxy.injected().is_empty());
    ns.delete("Secret", "db");
    let mut once = Some(Fault::Expired);
    proxy.inject(move |call| once.take_if(|_| call.watches("secrets")));
    until("the watch to expire", || !proxy.injected().is_empty());
    controller.settle();

    ns.apply(config_map("app", &[("mode", "new")]));
    ns.event("web", "ReloadHeld", "MissingSource");
    pods.assert_kept();
}

#[test]
fn a_leader_that_cannot_renew_stops_writing() {
    let (ns, pods, proxy, controller) = proxied("no-renewal", &["--lease-duration=6s"]);
    proxy.inject(|call| call.path.contains("/leases").then_some(Fault::Hang));
    until("the lead to be given up", || controller.metric("operator_reloader_leader", &[]) == 0.0);

    rotate(&ns, "new");
    let attempts = proxy.injected().len();
    until("two more attempts at the Lease", || proxy.injected().len() >= attempts + 2);
    assert_eq!(controller.writes(), [""; 0]);

    proxy.heal();
    pods.replaced_once(&controller);
}
