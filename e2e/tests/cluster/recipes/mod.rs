//! Applies the YAML of `docs/recipes.md`, and checks what the page says of it.

mod writers;

use e2e::prelude::*;
use writers::{CertManager, ExternalSecrets, pem, with_vault_injector};

const KEYS: &str = "operator-reloader.io/keys";

fn documents(heading: &str) -> Vec<Value> {
    let page = std::fs::read_to_string(e2e::repository().join("docs/recipes.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let yaml = section.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// The tool's resource under a heading, and the Deployment beside it, completed and given this name.
fn recipe(heading: &str, name: &str) -> (Value, Value) {
    let [resource, shown]: [Value; 2] = documents(heading).try_into().unwrap();
    (resource, deployment(name, 2).with(shown).with(json!({"metadata": {"name": name}})))
}

/// Applies a workload whose pods then wait for their Secret.
fn deploy_before_its_secret(ns: &Namespace, controller: &Controller, web: Value) {
    ns.apply(web);
    until("the pods to be created", || ns.pods("web").len() == 2);
    controller.recorded("web");
}

#[test]
fn cert_manager_restarts_once_for_a_renewal_and_not_for_the_first_certificate() {
    let ns = Namespace::new("cert-manager");
    let controller = ns.controller().start();
    let (certificate, web) = recipe("cert-manager", "web");
    let cert_manager = CertManager::new(&ns, certificate);
    deploy_before_its_secret(&ns, &controller, web);

    cert_manager.issue("rsa");
    let pods = ns.running("web", 2);
    pods.assert_data("web-tls/tls.crt", &pem("rsa.crt")).stay_current(&controller);
    assert_eq!(ns.history("web").len(), 2, "the first certificate restarted the pods");

    cert_manager.issue("ecdsa");
    pods.replaced().assert_data("web-tls/tls.crt", &pem("ecdsa.crt")).stay_current(&controller);
}

#[test]
fn cert_manager_s_temporary_certificate_is_replaced() {
    let ns = Namespace::new("temporary");
    let controller = ns.controller().start();
    let (certificate, web) = recipe("cert-manager", "web");
    let cert_manager =
        CertManager::new(&ns, certificate.annotated("cert-manager.io/issue-temporary-certificate", "true"));
    deploy_before_its_secret(&ns, &controller, web);

    cert_manager.issue_temporary("future.crt", "ecdsa");
    let pods = ns.running("web", 2);
    pods.assert_data("web-tls/tls.crt", &pem("future.crt"));
    cert_manager.issue("ecdsa");
    pods.replaced().assert_data("web-tls/tls.crt", &pem("ecdsa.crt")).stay_current(&controller);
}

#[test]
fn cert_manager_s_rewritten_keystore_restarts_only_the_workload_without_keys() {
    let ns = Namespace::new("keystore");
    let (certificate, web) = recipe("cert-manager", "web");
    let keystores = json!({"spec": {"keystores": {"pkcs12": {"create": true, "password": "changeit"}}}});
    let mut cert_manager = CertManager::new(&ns, certificate.with(keystores));
    cert_manager.issue("rsa");
    let every_key = recipe("cert-manager", "every-key").1.with(json!({"metadata": {"annotations": {KEYS: null}}}));
    let (web, every_key) = (ns.run(web), ns.run(every_key));
    let controller = ns.controller().start();

    cert_manager.label("team", "shop", "rsa");
    every_key.replaced();
    web.stay_current(&controller);
}

#[test]
fn external_secrets_restarts_only_for_a_new_value() {
    let ns = Namespace::new("external-secrets");
    let controller = ns.controller().start();
    let (external_secret, web) = recipe("external-secrets", "web");
    let external_secrets = ExternalSecrets::new(&ns, external_secret);
    deploy_before_its_secret(&ns, &controller, web);
    external_secrets.refresh("old");
    let pods = ns.running("web", 2);
    assert_eq!(ns.history("web").len(), 2, "the first sync restarted the pods");

    let_dates_differ();
    ns.annotate("ExternalSecret", "db", "force-sync", "1");
    external_secrets.refresh("old");
    pods.stay_current(&controller);

    ns.delete("Secret", "db");
    external_secrets.refresh("old");
    pods.stay_current(&controller);

    external_secrets.refresh("new");
    pods.replaced().assert_data("db/PASSWORD", "new").stay_current(&controller);
}

#[test]
fn a_version_from_vault_restarts_injected_pods_and_the_agent_s_own_secret_does_not() {
    let ns = with_vault_injector("vault-agent", "vault-ca");
    let trust = |ca: &str| ns.apply(secret("vault-ca", &[("ca.crt", ca)]));
    let deployment = |name| recipe("Vault's agent", name).1.pod_annotated("vault.hashicorp.com/tls-secret", "vault-ca");
    trust("old");
    let external_secrets = ExternalSecrets::new(&ns, recipe("Vault's agent", "web").0);
    external_secrets.refresh("1");
    let web = ns.run(deployment("web"));
    let only_auto = ns.run(deployment("only-auto").with(json!({"metadata": {"annotations": null}})).auto());
    let controller = ns.controller().start();

    trust("new");
    web.assert_data("vault-ca/ca.crt", "old").stay_current(&controller);

    external_secrets.refresh("2");
    let web = web.replaced();
    web.stay_current(&controller);
    only_auto.assert_kept();
    for pod in &web.pods {
        assert_eq!(pod.annotations["vault.hashicorp.com/agent-inject-status"], "injected");
        assert!(!pod.data.contains_key("db-version/version"), "the pods mount the trigger");
    }
}

#[test]
fn watching_everything_alerts_a_team_that_never_opted_in_and_restarts_only_those_who_ask() {
    let ns = Namespace::new("watch-only");
    let objects = e2e::chart::render("test", "home", &documents("Watch everything")[0]);
    let policies = objects.iter().find(|object| text(&object["metadata"]["name"]).ends_with("-policies")).unwrap();
    let folder = e2e::process::scratch();
    for (name, content) in policies["data"].as_object().unwrap() {
        std::fs::write(folder.path().join(name), text(content)).unwrap();
    }
    let set = |value| ns.apply(secret("db", &[("password", value)]));
    set("old");
    let user = |name| deployment(name, 1).uses_secret("db");
    let asking = user("asking").annotated("operator-reloader.io/strategy", "stamp");
    let [never, opted_in, asking] = [user("never"), user("opted-in").auto(), asking].map(|workload| ns.run(workload));
    ns.apply(e2e::batch::job("migrate").auto().uses_secret("db"));
    let job = ns.running("migrate", 1);
    let controller = ns.controller().arg(format!("--policy-dir={}", folder.path().display())).start();

    set("new");
    asking.replaced().assert_data("db/password", "new");
    for pods in [&never, &opted_in, &job] {
        controller.state(&pods.workload, "Held/Notify");
        pods.assert_kept();
    }
    assert_eq!(controller.writes(), ["deployments/asking"]);
    ns.event("never", "ReloadHeld", "nothing restarts it");
    let rules = items(&e2e::chart::only(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"]);
    let alert = rules.iter().find(|rule| rule["alert"] == "OperatorReloaderPodsStale").unwrap();
    let (series, team) = ("operator_reloader_target_stale_seconds", format!(r#"namespace="{}""#, ns.name));
    assert!(text(&alert["expr"]).contains(series) && !text(&alert["expr"]).contains("Notify"), "{alert}");
    until("the series that the alert reads", || controller.metric(series, &[&team, r#"name="never""#]) > 0.0);

    never.delete();
    controller.state("never", "Current");
}
