//! The built-in mappings, and the documents that describe them.

use std::{collections::BTreeSet, fs, path::Path, sync::LazyLock};

use operator_reloader::{
    cli::mappings::authoring,
    config::mapping::{self, Action, Catalog, Mapping, OwnedWorkload, RuleAction, UsedSource, WorkloadShape},
    model::{GroupKind, SourceKind},
};
use serde_json::{Value, json};

use crate::{locate, site, widget};

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::builtin);

fn builtin(name: &str) -> &'static Mapping {
    let (kind, group) = name.split_once('.').unwrap();
    CATALOG.get(&GroupKind::new(group, kind)).unwrap()
}

fn shape(name: &str) -> &'static WorkloadShape {
    builtin(name).workload().unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn every_file_is_embedded_and_no_kind_is_in_two() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("mappings")).unwrap();
    let on_disk: Vec<Mapping> = files.flat_map(|file| mapping::read(&file.unwrap().path()).unwrap()).collect();
    assert_eq!(on_disk.len(), CATALOG.iter().count(), "after adding a file, touch src/config/mapping/catalog.rs");
    assert_eq!(authoring::rbac::assumed_plurals(&CATALOG).len(), 0, "RBAC needs each plural");
}

#[test]
fn the_table_of_operators_is_the_catalog() {
    let page = read("docs/operators.md");
    let mut listed = BTreeSet::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        assert!(["real operator", "CRD schema", "API server"].iter().any(|it| cells[3].starts_with(it)), "{row}");
        listed.extend(cells[2].split(", ").map(|kind| (cells[1], kind)));
    }
    for mapping in CATALOG.iter() {
        let (operator, kind) = (mapping.operator().unwrap(), mapping.kind());
        // The group is given only where an operator has two kinds of one name.
        let found = listed.iter().find(|row| **row == (operator, &kind.to_string())).copied();
        assert!(listed.remove(&found.unwrap_or((operator, &kind.kind))), "{kind} is not listed");
    }
    assert_eq!(listed, BTreeSet::new());
    assert!(page.contains(&format!("{} kinds", CATALOG.iter().count())));
}

#[test]
fn the_published_schema_is_current() {
    let published: Value = serde_json::from_str(&read("docs/mapping.schema.json")).unwrap();
    assert!(published == authoring::json_schema(), "run: cargo run -- mappings schema > docs/mapping.schema.json");
}

#[test]
fn the_manuals_examples_are_valid() {
    let page = read("docs/mappings.md");
    let examples: Vec<&str> = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() > 3);
    for example in examples {
        let head = if example.contains("kind: Mapping") { "" } else { crate::HEAD };
        let rules = if example.contains("rules:") { "" } else { "rules: [{path: spec.a}]" };
        assert_eq!(mapping::parse(format!("{head}{example}{rules}").as_bytes(), example).unwrap().len(), 1);
    }
}

#[test]
fn custom_mappings_survive_being_published() {
    let mut catalog = CATALOG.clone();
    catalog.extend([widget("through: [{group: example.com, kind: Part}]\nrules: [{path: spec.a}]")]);
    assert_eq!(catalog.custom_documents().len(), 1);
    assert_eq!(CATALOG.clone().with_documents(&catalog.custom_documents()).unwrap(), catalog);
    assert!(catalog.requires(&GroupKind::new("example.com", "Part")));
    assert!(!catalog.requires(&GroupKind::new("example.org", "Part")));
    let all: Vec<Value> = CATALOG.iter().map(|mapping| mapping.to_value()).collect();
    assert_eq!(Catalog::default().with_documents(&all).unwrap(), *CATALOG);
}

#[test]
fn a_selector_is_read_in_each_form_and_is_never_empty() {
    let expression = json!({"key": "tier", "operator": "In", "values": ["a", "b"]});
    for (kind, object, expected) in [
        ("Deployment.apps", json!({"spec": {"selector": {"matchLabels": {"app": "w"}}}}), Some("app=w")),
        ("Deployment.apps", json!({"spec": {"selector": {"matchExpressions": [expression]}}}), Some("tier in (a,b)")),
        ("Deployment.apps", json!({"spec": {"selector": {"matchLabels": {}}}}), None),
        ("DeploymentConfig.apps.openshift.io", json!({"spec": {"selector": {"a": "1", "b": "2"}}}), Some("a=1,b=2")),
        ("DeploymentConfig.apps.openshift.io", json!({"spec": {"selector": {"a": "1,b"}}}), None),
        ("Rollout.argoproj.io", json!({"spec": {"selector": {}}, "status": {"selector": "app=w"}}), Some("app=w")),
        (
            "Cluster.postgresql.cnpg.io",
            json!({"metadata": {"name": "db"}}),
            Some("cnpg.io/cluster=db,cnpg.io/podRole=instance"),
        ),
        ("CronJob.batch", json!({"metadata": {"name": "c"}}), None),
    ] {
        assert_eq!(shape(kind).selector(&object).as_deref(), expected, "{object}");
    }
}

#[test]
fn a_rollout_is_restarted_when_it_asks_for_that_or_has_no_template() {
    let rollout = builtin("Rollout.argoproj.io");
    let asking = |word| json!({"metadata": {"annotations": {"reloader.stakater.com/rollout-strategy": word}}});
    assert_eq!(site(rollout, &asking("restart"), &[]).id(), "spec.restartAt");
    assert_eq!(site(rollout, &asking("other"), &[]).id(), "spec.template.metadata.annotations");
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let borrowing = json!({"spec": {"workloadRef": reference, "template": {"metadata": {}}}});
    assert_eq!(site(rollout, &borrowing, &[]).id(), "spec.restartAt");
    let shape = rollout.workload().unwrap();
    assert_eq!(shape.template_ref(&borrowing), Some((GroupKind::new("apps", "Deployment"), "web".into())));
    assert_eq!(shape.template(&borrowing), None);
}

#[test]
fn only_a_job_that_runs_and_is_nobodys_is_run_again() {
    let condition = |kind, status| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
    let owned_by = |kind| json!({"metadata": {"ownerReferences": [{"kind": kind}]}});
    for (job, skipped) in [
        (json!({"spec": {"suspend": false}}), false),
        (json!({"spec": {"suspend": true}}), true),
        (condition("Complete", "True"), true),
        (condition("FailureTarget", "True"), true),
        (condition("Failed", "False"), false),
        (condition("Suspended", "False"), false),
        (owned_by("CronJob"), true),
        (owned_by("Workflow"), false),
    ] {
        assert_eq!(shape("Job.batch").is_skipped(&job), skipped, "{job}");
    }
    assert_eq!(locate(builtin("Job.batch"), &json!({}), &[]), Ok(Action::Instead(RuleAction::RecreateJob)));
    assert_eq!(locate(builtin("CronJob.batch"), &json!({}), &[]), Ok(Action::Instead(RuleAction::RunJob)));
    assert!(shape("CronJob.batch").needs_own_opt_in() && !shape("Deployment.apps").needs_own_opt_in());
    assert_eq!(shape("CronJob.batch").template_pointer().unwrap(), "/spec/jobTemplate/spec/template");
}

#[test]
fn the_traps_of_operators_are_avoided() {
    let pool = builtin("KafkaNodePool.kafka.strimzi.io");
    let action = locate(pool, &json!({"spec": {"template": {}}}), &[]);
    assert_eq!(
        action,
        Ok(Action::Instead(RuleAction::StampWorkload)),
        "a template of its own would discard the Kafka's"
    );

    let postgres = builtin("PostgresCluster.postgres-operator.crunchydata.com");
    let sets = json!({"spec": {"instances": [{"name": ""}, {"name": "big"}]}});
    let path = |set| site(postgres, &sets, &[("postgres-operator.crunchydata.com/instance-set", set)]).id().to_owned();
    assert_eq!(
        [path("00"), path("big")],
        ["spec.metadata.annotations", "spec.instances[?@.name == 'big'].metadata.annotations"]
    );

    let labels =
        [("eck.k8s.elastic.co/owner-kind", "Kibana"), ("eck.k8s.elastic.co/owner-name", "ui")].into_iter().collect();
    let used = UsedSource { kind: SourceKind::Secret, name: "s", labels: &labels, is_read_once: false };
    let ignores = |owner| builtin("Kibana.kibana.k8s.elastic.co").ignores(owner, &json!({}), &used);
    assert!(ignores("ui") && !ignores("other"));

    let labelled = |value| json!({"metadata": {"labels": {"rabbitmq.com/pauseReconciliation": value}}});
    let rabbit = builtin("RabbitmqCluster.rabbitmq.com");
    assert!(rabbit.is_paused(&labelled("true")) && !rabbit.is_paused(&labelled("false")));
    assert!(builtin("DatadogAgent.datadoghq.com").is_paused(&json!({"status": {"experiment": {"phase": "running"}}})));
    assert!(!builtin("Prometheus.monitoring.coreos.com").workload_annotations_count());

    let automatic = json!({"spec": {"update": {"strategy": "Auto"}}});
    let keycloak = site(builtin("Keycloak.k8s.keycloak.org"), &automatic, &[]);
    assert_eq!(keycloak.id(), "spec.unsupported.podTemplate.metadata.annotations");

    let crunchy = builtin("PostgresCluster.postgres-operator.crunchydata.com");
    for job in ["manualBackup", "restore"] {
        let running = |pods| json!({"status": {"pgbackrest": {job: {"active": pods}}}});
        assert!(crunchy.is_paused(&running(1)) && !crunchy.is_paused(&running(0)), "{job}");
    }
}

#[test]
fn datadog_gets_no_override_for_a_component_that_can_be_switched_off() {
    let datadog = builtin("DatadogAgent.datadoghq.com");
    for (label, component) in
        [("cluster-checks-runner", "clusterChecksRunner"), ("otel-agent-gateway", "otelAgentGateway")]
    {
        let labels = [("agent.datadoghq.com/component", label)];
        assert_eq!(locate(datadog, &json!({"spec": {}}), &labels), Ok(Action::Instead(RuleAction::StampWorkload)));
        let overridden = site(datadog, &json!({"spec": {"override": {component: {"replicas": 2}}}}), &labels);
        assert!(overridden.id().contains(component) && overridden.must_disown());
    }
}

#[test]
fn a_mapping_says_what_a_restart_loses() {
    let (prometheus, vmagent) = ("Prometheus.monitoring.coreos.com", "VMAgent.operator.victoriametrics.com");
    let postgres = "Cluster.postgresql.cnpg.io";
    let claim = json!({"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "1Gi"}}}}});
    // Go's clients write an empty claim beside an emptyDir.
    let empty_dir = json!({"emptyDir": {}, "volumeClaimTemplate": {"spec": {"resources": {}}}});
    let queue = |source: &str| json!({"volumes": [{"name": "persistent-queue-data", source: {}}]});
    for (kind, spec, expected) in [
        (prometheus, json!({}), Some("all its samples")),
        (prometheus, json!({"storage": empty_dir}), Some("all its samples")),
        (prometheus, json!({"storage": {"ephemeral": claim}}), Some("all its samples")),
        (prometheus, json!({"storage": claim}), None),
        ("Alertmanager.monitoring.coreos.com", json!({}), Some("silences")),
        ("Alertmanager.monitoring.coreos.com", json!({"storage": claim}), None),
        (vmagent, json!({}), Some("queue")),
        (vmagent, json!({"statefulMode": true}), Some("queue")),
        (vmagent, json!({"statefulStorage": claim}), Some("queue")),
        (vmagent, json!({"statefulMode": true, "statefulStorage": claim}), None),
        (vmagent, queue("emptyDir"), Some("queue")),
        (vmagent, queue("hostPath"), None),
        (postgres, json!({"instances": 3, "primaryUpdateMethod": "restart"}), Some("no switchover")),
        (postgres, json!({"instances": 3, "primaryUpdateMethod": "switchover"}), None),
    ] {
        let loss = builtin(kind).loss(&builtin(kind).excerpt(&json!({"spec": spec})));
        assert_eq!(loss.is_some(), expected.is_some(), "{kind} {spec}");
        assert!(loss.unwrap_or_default().contains(expected.unwrap_or_default()), "{kind} {spec}: {loss:?}");
    }
}

#[test]
fn a_config_map_is_hot_reloaded_only_where_a_sidecar_watches_it() {
    let listed = |more: Value| {
        let mut spec = json!({"configMaps": ["a", "mine"]});
        json_patch::merge(&mut spec, &more);
        spec
    };
    let template = json!({"alertmanagerConfiguration": {"templates": [{"secret": {"name": "a"}}, {"configMap": {"name": "mine"}}]}});
    for (kind, spec, expected) in [
        ("VMAgent.operator.victoriametrics.com", listed(json!({})), true),
        ("VMAgent.operator.victoriametrics.com", listed(json!({"ingestOnlyMode": true})), false),
        ("VMAlert.operator.victoriametrics.com", listed(json!({})), false),
        ("VMAlert.operator.victoriametrics.com", listed(json!({"ruleSelector": {}})), true),
        ("VMAlertmanager.operator.victoriametrics.com", listed(json!({})), true),
        ("VMAlertmanager.operator.victoriametrics.com", json!({"templates": [{"name": "a"}, {"name": "mine"}]}), true),
        ("VMAlertmanager.operator.victoriametrics.com", json!({"secrets": ["mine"]}), false),
        (
            "VMAlertmanager.operator.victoriametrics.com",
            listed(json!({"volumes": [{"projected": {"sources": [{"configMap": {"name": "mine"}}]}}]})),
            false,
        ),
        ("VMAuth.operator.victoriametrics.com", listed(json!({})), false),
        ("Alertmanager.monitoring.coreos.com", template, true),
        ("Prometheus.monitoring.coreos.com", listed(json!({})), false),
        (
            "Prometheus.monitoring.coreos.com",
            json!({"web": {"tlsConfig": {"cert": {"configMap": {"name": "mine"}}}}}),
            true,
        ),
    ] {
        let used =
            UsedSource { kind: SourceKind::ConfigMap, name: "mine", labels: &Default::default(), is_read_once: false };
        let excerpt = builtin(kind).excerpt(&json!({"spec": spec}));
        assert_eq!(builtin(kind).hot_reloads("main", &excerpt, &used), expected, "{kind} {spec}");
    }
}

#[test]
fn a_generated_source_counts_where_the_operator_rolls_nothing_for_it() {
    use SourceKind::{ConfigMap, Secret};
    let tls = |layer: &str, settings: Value| json!({"security": {"tls": {layer: settings}}});
    let (search, xtradb) = ("OpenSearchCluster.opensearch.org", "PerconaXtraDBCluster.pxc.percona.com");
    let logging = "Logging.logging.banzaicloud.io";
    let cases = [
        ("ArgoCD.argoproj.io", json!({}), Secret, "main-redis-initial-password", true),
        ("EventBus.argoproj.io", json!({}), ConfigMap, "eventbus-main-stan-configmap", true),
        ("EventBus.argoproj.io", json!({}), ConfigMap, "eventbus-main-js", false),
        ("PostgresCluster.postgres-operator.crunchydata.com", json!({}), ConfigMap, "main-pgadmin", true),
        ("PerconaServerMongoDB.psmdb.percona.com", json!({}), ConfigMap, "main-rs0-mongod-hookscript", true),
        (xtradb, json!({}), ConfigMap, "main-pxc-hookscript", true),
        (xtradb, json!({}), ConfigMap, "main-logcollector", true),
        (search, json!({}), Secret, "main-dashboards-password", true),
        (search, json!({}), Secret, "main-dashboards-cert", true),
        (search, json!({}), Secret, "main-http-cert", true),
        (search, tls("http", json!({"enableHotReload": true})), Secret, "main-http-cert", false),
        (search, tls("transport", json!({"rotateDaysBeforeExpiry": 30})), Secret, "main-transport-cert", true),
        (search, tls("transport", json!({"rotateDaysBeforeExpiry": -1})), Secret, "main-transport-cert", false),
        (logging, json!({"fluentd": {"compressConfigFile": true}}), Secret, "main-fluentd", true),
        (logging, json!({"fluentd": {}}), Secret, "main-fluentd", false),
    ];
    let labels = Default::default();
    let wrong = cases.into_iter().filter(|(owner, spec, kind, name, expected)| {
        let used = UsedSource { kind: *kind, name, labels: &labels, is_read_once: false };
        builtin(owner).tracks("main", &builtin(owner).excerpt(&json!({"spec": spec})), &used) != *expected
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);

    let init = UsedSource { kind: Secret, name: "main-mysql-init", labels: &labels, is_read_once: false };
    assert!(builtin(xtradb).ignores("main", &json!({}), &init));
}

#[test]
fn a_side_component_is_not_restarted_through_the_main_ones_path() {
    let (component, redis) = ("app.kubernetes.io/component", "RedisReplication.redis.redis.opstreelabs.in");
    let (solr, argo) = ("SolrCloud.solr.apache.org", "ArgoCD.argoproj.io");
    let cases = [
        (redis, json!({}), ("redis_setup_type", "replication"), "metadata.annotations"),
        (redis, json!({"sentinel": {}}), ("app", "main-s"), "Evict"),
        (solr, json!({"zookeeperRef": {"provided": {}}}), ("technology", "zookeeper"), "spec.zookeeperRef."),
        (solr, json!({"zookeeperRef": {"provided": {}}}), ("technology", "solr-cloud"), "spec.customSolrKubeOptions."),
        (argo, json!({}), (component, "redis"), "StampWorkload"),
        (argo, json!({"sso": {"dex": {}}}), (component, "dex-server"), "StampWorkload"),
        (argo, json!({"redis": {"annotations": {"a": "b"}}}), (component, "redis"), "spec.redis.annotations"),
        (
            "PerconaPGCluster.pgv2.percona.com",
            json!({"logicalReplicas": [{"name": "a"}]}),
            ("pgv2.percona.com/logical-replica", "a"),
            "spec.logicalReplicas[",
        ),
        ("PerconaServerMongoDB.psmdb.percona.com", json!({"search": {}}), (component, "search"), "spec.search."),
    ];
    let wrong = cases.into_iter().filter_map(|(owner, spec, label, expected)| {
        let found = match locate(builtin(owner), &json!({"spec": spec}), &[label]) {
            Ok(Action::Patch(site)) => site.id().to_owned(),
            Ok(Action::Instead(action)) => format!("{action:?}"),
            Err(error) => error.to_string(),
        };
        (!found.starts_with(expected)).then(|| format!("{owner} {label:?}: {found}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);

    // Console is on where a Redpanda does not mention it.
    let labels = [("app.kubernetes.io/name", "console")].into_iter().collect();
    let console = OwnedWorkload { kind: "Deployment", name: "main-console", labels: &labels };
    let action = builtin("Redpanda.cluster.redpanda.com").locate(&json!({"spec": {}}), &console, crate::STAMP);
    assert!(matches!(&action, Ok(Action::Patch(site)) if site.id() == "spec.clusterSpec.console.podAnnotations"));
}

#[test]
fn a_stamp_is_never_the_first_annotation_of_rooks_manager() {
    let cluster = builtin("CephCluster.ceph.rook.io");
    for (annotations, is_evicted) in [
        (json!(null), true),
        (json!({"mgr": {}, "all": {}, "osd": {"a": "b"}}), true),
        (json!({"mgr": {"a": "b"}}), false),
        (json!({"all": {"a": "b"}}), false),
    ] {
        let action = locate(cluster, &json!({"spec": {"annotations": annotations}}), &[("app", "rook-ceph-mgr")]);
        assert_eq!(action.unwrap() == Action::Instead(RuleAction::Evict), is_evicted, "{annotations}");
    }
}

#[test]
fn percona_mongodb_is_stamped_outside_its_list_where_the_operator_allows() {
    let mongodb = builtin("PerconaServerMongoDB.psmdb.percona.com");
    let labels =
        [("app.kubernetes.io/component", "mongod"), ("app.kubernetes.io/replset", "rs0")].into_iter().collect();
    let long = "a".repeat(41);
    for (version, name, expected) in [
        ("1.22.0", "db-rs0", "metadata.annotations['percona.com/preserved-restarted-at.db-rs0']"),
        ("1.100.1", "db-rs0", "metadata.annotations["),
        ("1.9.0", "db-rs0", "spec.replsets["),
        ("", "db-rs0", "spec.replsets["),
        ("1.22.0", &long, "spec.replsets["),
    ] {
        let excerpt = mongodb.excerpt(&json!({"spec": {"crVersion": version, "replsets": [{"name": "rs0"}]}}));
        let action =
            mongodb.locate(&excerpt, &OwnedWorkload { kind: "StatefulSet", name, labels: &labels }, crate::STAMP);
        assert!(matches!(&action, Ok(Action::Patch(site)) if site.id().starts_with(expected)), "{version} {action:?}");
    }
}

#[test]
fn an_open_kruise_workload_that_updates_in_place_is_evicted() {
    for (strategy, is_evicted) in [
        (json!({}), false),
        (json!({"rollingUpdate": {"podUpdatePolicy": "ReCreate"}}), false),
        (json!({"rollingUpdate": {"podUpdatePolicy": "InPlaceOnly"}}), true),
        (json!({"type": "InPlaceIfPossible"}), true),
    ] {
        let action = locate(builtin("CloneSet.apps.kruise.io"), &json!({"spec": {"updateStrategy": strategy}}), &[]);
        assert_eq!(action.unwrap() == Action::Instead(RuleAction::Evict), is_evicted, "{strategy}");
    }
}

#[test]
fn eviction_harms_the_kinds_that_the_manual_warns_of_and_those_whose_mapping_says_so() {
    let (flink, mine) =
        (GroupKind::new("flink.apache.org", "FlinkDeployment"), GroupKind::new("example.com", "Widget"));
    assert!(CATALOG.eviction_harms(&flink) && !CATALOG.eviction_harms(&mine));
    assert!(!CATALOG.iter().any(|mapping| CATALOG.eviction_harms(mapping.kind())));
    let mut catalog = CATALOG.clone();
    catalog.extend([widget("evictionHarms: true\nrules: [{path: spec.a}]")]);
    assert!(catalog.eviction_harms(&mine));
}
