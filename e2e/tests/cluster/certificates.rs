//! The certificate that stale pods hold is reported, and a bad new one is kept from them.

use e2e::prelude::*;

pub const EXPIRY: &str = "operator_reloader_stale_certificate_expiry_timestamp_seconds";

fn file(name: &str) -> String {
    std::fs::read_to_string(e2e::repository().join("tests/fixtures/certificates").join(name)).unwrap()
}

pub fn tls(name: &str, certificate: &str, key: &str) -> Value {
    secret(name, &[("tls.crt", &file(certificate)), ("tls.key", &file(key))]).with(json!({"type": "kubernetes.io/tls"}))
}

fn running(hint: &str, workload: Value) -> (Namespace, Pods) {
    let ns = Namespace::new(hint);
    ns.apply(tls("tls", "rsa.crt", "rsa.key"));
    let pods = ns.run(workload.auto().uses_secret("tls"));
    (ns, pods)
}

#[test]
fn the_guard_holds_each_bad_certificate_and_a_good_one_gives_one_rollout() {
    let (ns, pods) = running("guard", deployment("web", 2));
    ns.apply(tls("other", "rsa.crt", "rsa.key"));
    let other = ns.run(deployment("other", 1).auto().uses_secret("other"));
    let controller = ns.controller().arg("--certificates=guard").start();
    for (certificate, key, flaw) in [
        ("ecdsa.crt", "rsa.key", "does not fit its key"),
        ("expired.crt", "ecdsa.key", "expired at 2021-01-01"),
        ("future.crt", "ecdsa.key", "is not yet valid"),
        ("README.md", "ecdsa.key", "cannot be parsed"),
    ] {
        ns.apply(tls("tls", certificate, key));
        until(flaw, || text(&controller.state("web", "Held/InvalidCertificate")["message"]).contains(flaw));
    }
    ns.apply(tls("other", "p521.crt", "p521.key"));
    other.replaced_once(&controller);
    let controller = controller.kill().start();
    controller.settle();
    pods.assert_kept();

    ns.apply(tls("tls", "ecdsa.crt", "ecdsa.key"));
    pods.replaced_once(&controller).assert_data("tls/tls.crt", &file("ecdsa.crt"));
}

#[test]
fn a_held_target_shows_the_expiry_of_what_its_pods_hold() {
    const HOLD: &str = "operator-reloader.io/hold";
    let (ns, pods) = running("expiry", deployment("web", 1).annotated(HOLD, "true"));
    let controller = ns.controller().arg("--certificates=report").start();
    // No pod ever starts with the one that has expired.
    ns.apply(tls("tls", "expired.crt", "rsa.key"));
    ns.event("web", "ReloadHeld", "is on hold");
    ns.apply(tls("tls", "ed25519.crt", "rsa.key"));
    controller.settle();
    let controller = controller.kill().start();

    let held = json!({"source": "Secret/tls", "expires": "2091-01-01T00:00:00Z"});
    assert_eq!(controller.state("web", "Held/Hold")["certificate"], held);
    until("the metric", || controller.metric(EXPIRY, &[]) == 3_818_448_000.0);
    for command in [&["status"][..], &["explain", "deployment/web"]] {
        assert!(controller.cli(command).ok().contains("2091-01-01"), "{command:?}");
    }

    // Without the guard, a key that does not fit holds nothing.
    ns.annotate("Deployment", "web", HOLD, None);
    pods.replaced_once(&controller);
    assert_eq!(controller.state("web", "Current")["certificate"], Value::Null);
    until("the metric to go", || controller.metric(EXPIRY, &[]) == 0.0);
}
