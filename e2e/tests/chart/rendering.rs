//! What the chart renders, and what it refuses.

use std::collections::BTreeSet;

use e2e::chart::{self, everything, only};
use e2e::prelude::*;
use e2e::tools::{HELM, HELM_3};

fn render(values: Value) -> Vec<Value> {
    chart::render("test", "home", &values)
}

fn args(objects: &[Value]) -> Vec<&str> {
    items(&only(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]).iter().map(text).collect()
}

/// Each right of the roles in a namespace, or of the ClusterRole for "", as `VERB RESOURCE.GROUP[/NAME]`.
fn rights(objects: &[Value], namespace: &str) -> BTreeSet<String> {
    let roles = objects.iter().filter(|object| text(&object["metadata"]["namespace"]) == namespace);
    let mut rights = BTreeSet::new();
    for rule in roles.flat_map(|role| items(&role["rules"])) {
        let each = |field: &str| items(&rule[field]).iter().map(text);
        let names: String = each("resourceNames").map(|name| format!("/{name}")).collect();
        for (verb, group) in each("verbs").flat_map(|verb| each("apiGroups").map(move |group| (verb, group))) {
            rights.extend(each("resources").map(|resource| format!("{verb} {resource}.{group}{names}")));
        }
    }
    rights
}

#[test]
fn helm_3_and_4_lint_it_and_render_the_same_every_time() {
    for helm in [HELM, HELM_3] {
        let values = chart::folder().join("ci/everything-values.yaml");
        let mut lint = helm.command();
        lint.args(["lint", "--strict", "--kube-version=1.29.0"]).arg(chart::folder()).run().ok();
        lint.arg("--values").arg(values).run().ok();
    }
    let rendered = [HELM, HELM, HELM_3].map(|helm| chart::template(helm, "test", "home", &everything()).ok());
    assert_eq!(rendered[0], rendered[1]);
    assert_eq!(chart::documents(&rendered[0]), chart::documents(&rendered[2]));
}

#[test]
fn mistakes_in_values_are_refused_by_name() {
    let cases = [
        (json!({"replicas": 2}), "replicas"),
        (json!({"scope": {"namespace": ["a"]}}), "namespace"),
        (json!({"scope": {"namespaces": ["a,b"]}}), "namespaces"),
        (json!({"settings": {"track": "key"}}), "track"),
        (json!({"settings": {"autoReloadAll": "true"}}), "autoReloadAll"),
        (json!({"operators": {"promtheus": false}}), "operators.promtheus is not a built-in operator"),
        (json!({"mappings": {"widget": {"rules": []}}}), "owner"),
        (json!({"mappings": {"all": {"owner": {"group": "*", "kind": "Widget"}}}}), "mappings.all has a wildcard"),
        (json!({"scope": {"secrets": false, "configMaps": false}}), "leave one on"),
        (json!({"scope": {"namespaces": ["a"], "namespaceSelector": "b"}}), "apply to the whole cluster"),
        (json!({"settings": {"onRevert": "evict"}, "evictions": {"enabled": false}}), "set evictions.enabled"),
        (json!({"serviceAccount": {"create": false}}), "serviceAccount.name is empty"),
        (json!({"serviceMonitor": {"enabled": true}, "podMonitor": {"enabled": true}}), "enable one"),
        (json!({"serviceMonitor": {"enabled": true}, "service": {"enabled": false}}), "set service.enabled"),
    ];
    for (values, words) in cases {
        for helm in [HELM, HELM_3] {
            let refusal = chart::template(helm, "test", "home", &values).failed();
            assert!(refusal.contains(words), "{values}: {refusal}");
        }
    }
}

#[test]
fn no_right_is_a_wildcard_and_sources_are_written_only_at_home() {
    let objects = render(everything());
    let (cluster, home) = (rights(&objects, ""), rights(&objects, "home"));
    assert!(cluster.iter().chain(&home).all(|right| !right.contains('*')));
    let on = |rights: &BTreeSet<String>, resource| {
        rights.iter().filter(|right| right.contains(&format!(" {resource}."))).cloned().collect::<Vec<_>>()
    };
    assert_eq!(on(&cluster, "secrets"), ["get secrets.", "list secrets.", "watch secrets."]);
    assert_eq!(on(&cluster, "configmaps"), ["get configmaps.", "list configmaps.", "watch configmaps."]);
    assert_eq!(on(&home, "secrets"), ["create secrets.", "get secrets./test-operator-reloader-key"]);
}

#[test]
fn rights_and_flags_follow_the_values() {
    let (defaults, changed) = (render(json!({})), render(everything()));
    let (before, after) = (rights(&defaults, ""), rights(&changed, ""));
    for gained in [
        "watch secretproviderclasspodstatuses.secrets-store.csi.x-k8s.io",
        "patch proxies.example.com",
        "watch meshes.example.com",
        "watch indices.example.com",
        "get gadgets.example.com",
    ] {
        assert!(!before.contains(gained) && after.contains(gained), "{gained}");
    }
    for lost in ["patch rollouts.argoproj.io", "patch vmagents.operator.victoriametrics.com", "watch jobs.batch"] {
        assert!(before.contains(lost) && !after.contains(lost), "{lost}");
    }
    let without_evictions = rights(&render(json!({"evictions": {"enabled": false}})), "");
    assert_eq!(before.difference(&without_evictions).collect::<Vec<_>>(), ["create pods/eviction."]);
    assert!(!after.contains("patch meshes.example.com"));
    for flag in [
        "--disabled-operators=argo-rollouts,victoriametrics",
        "--ignored-workload-types=jobs",
        "--brake-reloads=0",
        "--max-concurrent-rollouts=1000000",
    ] {
        assert!(!args(&defaults).contains(&flag) && args(&changed).contains(&flag), "{flag}");
    }
}

#[test]
fn the_defaults_that_restart_or_wait_can_be_turned_off() {
    for (values, flag) in [
        (json!({}), "--on-revert=auto"),
        (json!({"evictions": {"enabled": false}}), "--on-revert=report"),
        (json!({"settings": {"canary": false}}), "--canary=false"),
    ] {
        assert!(args(&render(values)).contains(&flag), "{flag}");
    }
}

#[test]
fn every_right_that_the_mappings_need_is_granted() {
    let needed: Value = chart::file("files/rules.json").parse().unwrap();
    let roles: Vec<_> = needed.as_object().unwrap().values().map(|rules| json!({"rules": rules})).collect();
    let (needed, granted) = (rights(&roles, ""), rights(&render(json!({})), ""));
    assert_eq!(needed.difference(&granted).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn operators_can_be_off_by_default() {
    let objects = render(json!({"operatorsEnabledByDefault": false, "operators": {"prometheus": true}}));
    let rights = rights(&objects, "");
    let patched: BTreeSet<_> =
        rights.iter().filter_map(|right| Some(right.strip_prefix("patch ")?.split_once('.')?.1)).collect();
    assert_eq!(patched, ["apps", "batch", "monitoring.coreos.com"].into());
}

#[test]
fn a_list_of_namespaces_needs_nothing_cluster_wide() {
    let objects = render(json!({"scope": {"namespaces": ["a", "home"]}}));
    assert!(objects.iter().all(|object| object["metadata"]["namespace"].is_string()));
    let names: BTreeSet<_> =
        objects.iter().map(|object| format!("{} {}", object["kind"], object["metadata"])).collect();
    assert_eq!(names.len(), objects.len());
    assert!(rights(&objects, "a").contains("patch deployments.apps"));
    assert!(!rights(&objects, "a").contains("create configmaps."));
}

#[test]
fn reloaders_log_settings_are_accepted_and_start_the_binary() {
    for (format, level) in [("", "fatal"), ("JSON", "panic"), ("json", "warn"), ("text", "")] {
        let objects = render(json!({"settings": {"logFormat": format, "logLevel": level}}));
        let flags = args(&objects).into_iter().filter(|flag| flag.starts_with("--log-"));
        e2e::controller::command().args(flags).args(["completions", "bash"]).run().ok();
    }
}

#[test]
fn a_disruption_budget_has_one_of_its_two_limits() {
    for (values, wanted) in [
        (json!({}), json!([1, null])),
        (json!({"minAvailable": 1}), json!([null, 1])),
        (json!({"minAvailable": 0}), json!([null, 0])),
        (json!({"minAvailable": "50%"}), json!([null, "50%"])),
        (json!({"minAvailable": null, "maxUnavailable": "50%"}), json!(["50%", null])),
    ] {
        let objects = render(json!({"replicaCount": 2, "podDisruptionBudget": values}));
        let spec = &only(&objects, "PodDisruptionBudget")["spec"];
        assert_eq!(json!([spec["maxUnavailable"], spec["minAvailable"]]), wanted);
    }
}

#[test]
fn only_the_monitors_get_the_token_that_shows_names() {
    let mounted = |objects: &[Value]| {
        let volumes = items(&only(objects, "Deployment")["spec"]["template"]["spec"]["volumes"]);
        volumes.iter().find_map(|volume| volume["secret"]["secretName"].as_str().map(String::from))
    };
    let is_closed = |objects: &[Value]| args(objects).contains(&"--metrics-token-file=/metrics-token/token");
    assert!(is_closed(&render(json!({}))) && !is_closed(&render(json!({"metrics": {"public": true}}))));
    for (value, kind, endpoints) in
        [("serviceMonitor", "ServiceMonitor", "endpoints"), ("podMonitor", "PodMonitor", "podMetricsEndpoints")]
    {
        let sent = |objects: &[Value]| {
            only(objects, kind)["spec"][endpoints][0]["authorization"]["credentials"]["name"].as_str().map(String::from)
        };
        let objects = render(json!({value: {"enabled": true}}));
        let made = only(&objects, "Secret")["metadata"]["name"].as_str().map(String::from);
        assert_eq!([sent(&objects), mounted(&objects)], [made.clone(), made]);

        let elsewhere = json!({value: {"enabled": true, "namespace": "monitoring"}});
        let objects = render(elsewhere.clone());
        let monitor = only(&objects, kind);
        assert_eq!(monitor["metadata"]["namespace"], "monitoring");
        assert_eq!(monitor["spec"]["namespaceSelector"]["matchNames"], json!(["home"]));
        assert_eq!(sent(&objects), None, "Prometheus would drop a monitor whose Secret it cannot find");
        let objects = render(elsewhere.with(json!({"metrics": {"tokenSecret": "mine"}})));
        assert_eq!([sent(&objects), mounted(&objects)], [Some("mine".into()), Some("mine".into())]);
    }
}

#[test]
fn the_network_policy_allows_dns_on_kubernetes_and_openshift() {
    let objects = render(json!({"networkPolicy": {"enabled": true}}));
    let allowed = items(&only(&objects, "NetworkPolicy")["spec"]["egress"][0]["ports"]);
    for (port, protocol) in [(53, "UDP"), (53, "TCP"), (5353, "UDP"), (5353, "TCP")] {
        assert!(allowed.contains(&json!({"port": port, "protocol": protocol})), "{port}/{protocol}");
    }
}

#[test]
fn releases_of_one_name_in_two_namespaces_share_no_object() {
    for scope in [json!([]), json!(["shared"])] {
        let values = json!({"fullnameOverride": "reloader", "scope": {"namespaces": scope}});
        let mut objects = ["a", "b"].map(|namespace| chart::render("test", namespace, &values)).concat();
        // In a cluster, the second release finds the CRD and leaves it out.
        objects.retain(|object| object["kind"] != "CustomResourceDefinition");
        let key = |object: &Value| json!([object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]]);
        assert_eq!(objects.iter().map(|object| key(object).to_string()).collect::<BTreeSet<_>>().len(), objects.len());
    }
}

#[test]
fn a_mapping_leaves_the_pod_template_alone() {
    let mapped = render(json!({"mappings": everything()["mappings"]}));
    assert_eq!(only(&mapped, "Deployment"), only(&render(json!({})), "Deployment"));

    let folder = e2e::process::scratch();
    let file = folder.path().join("proxy.yaml");
    std::fs::write(&file, text(&only(&mapped, "ConfigMap")["data"]["proxy.yaml"])).unwrap();
    let mut list = e2e::controller::command();
    let listed = list.args(["mappings", "list", "--mappings-dir"]).arg(folder.path()).run().ok();
    assert!(listed.contains("proxy.yaml"), "{listed}");
}

#[test]
fn policies_are_mounted_as_files_that_the_controller_reads() {
    let rules = json!([{"match": {"name": "*", "labels": {"shard": 1}}, "annotations": {AUTO: true, DELAY: 30}}]);
    let objects = render(json!({"policies": {"teams": {"rules": rules}}}));
    let map = objects.iter().find(|object| object["data"]["teams.yaml"].is_string()).expect("a ConfigMap");
    let pod = &only(&objects, "Deployment")["spec"]["template"]["spec"];
    let volume = items(&pod["volumes"]).iter().find(|volume| volume["configMap"]["name"] == map["metadata"]["name"]);
    let container = &pod["containers"][0];
    let mount = items(&container["volumeMounts"]).iter().find(|mount| mount["name"] == volume.unwrap()["name"]);
    assert!(items(&container["args"]).contains(&json!(format!("--policy-dir={}", text(&mount.unwrap()["mountPath"])))));

    let folder = e2e::process::scratch();
    std::fs::write(folder.path().join("teams.yaml"), text(&map["data"]["teams.yaml"])).unwrap();
    e2e::controller::command().args(["mappings", "list", "--policy-dir"]).arg(folder.path()).run().ok();
}

#[test]
fn the_values_in_the_docs_are_accepted() {
    for page in ["docs/install.md", "docs/migrating.md", "docs/policy.md"] {
        let content = std::fs::read_to_string(e2e::repository().join(page)).unwrap();
        let examples: Vec<_> =
            content.split("```").filter_map(|block| block.strip_prefix("yaml\n# values.yaml")).collect();
        assert!(!examples.is_empty(), "{page} has no example");
        for example in examples {
            render(chart::documents(example).remove(0));
        }
    }
}
