//! Real operators, each from the binary that a variable names. Pods are simulated.

mod observability;
mod stores;
mod workloads;

use e2e::kubelet::NODES;
use e2e::prelude::*;
use e2e::webhooks::Webhook::{Mutating, Validating};

use self::observability::{eck, grafana, victoria_logs_and_traces, victoria_metrics_certificates};
use self::stores::{click_house, milvus, tidb, vault};
use self::workloads::{knative, open_kruise};
use super::trial::{self, Step, Trial, step};

macro_rules! trials {
    ($($name:ident: $input:ident;)+) => {
        mod rolls_once {
            $(#[test]
            #[cfg_attr(not(all($input, e2e_crds)), ignore = "needs E2E_CRDS and the operator's binary")]
            fn $name() {
                let test = concat!("catalog::operators::rolls_once::", stringify!($name));
                super::trial::run(test, &stringify!($input).to_uppercase(), super::$name);
            })+
        }
    };
}

trials! {
    cassandra: e2e_cass_operator;
    click_house: e2e_clickhouse_operator;
    cloudnative_pg: e2e_cnpg_operator;
    eck: e2e_eck_operator;
    flagger: e2e_flagger;
    fluent: e2e_fluent_operator;
    grafana: e2e_grafana_operator;
    knative: e2e_knative_controller;
    leader_worker_set: e2e_lws_controller;
    mariadb: e2e_mariadb_operator;
    milvus: e2e_milvus_operator;
    open_kruise: e2e_kruise_manager;
    open_search: e2e_opensearch_operator;
    open_telemetry: e2e_otel_operator;
    prometheus: e2e_prometheus_operator;
    rabbitmq: e2e_rabbitmq_operator;
    redis: e2e_redis_operator;
    tidb: e2e_tidb_operator;
    vault: e2e_vault_operator;
    victoria_logs_and_traces: e2e_vm_operator;
    victoria_metrics: e2e_vm_operator;
    victoria_metrics_certificates: e2e_vm_operator;
}

fn resource(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    object(api_version, kind, name).auto().with(json!({"spec": spec}))
}

fn from_secret(name: &str) -> Value {
    json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}}])
}

/// A pod template whose one container reads this Secret.
fn template(container: &str, secret: &str) -> Value {
    json!({"spec": {"containers": [{"name": container, "image": "dev.local/app:1", "env": from_secret(secret)}]}})
}

fn prometheus() -> Trial {
    let resource = |version, kind, spec| resource(&format!("monitoring.coreos.com/{version}"), kind, "main", spec);
    let mounting = |secret| json!({"replicas": 2, "secrets": [secret]});
    Trial {
        groups: &["monitoring.coreos.com"],
        objects: vec![
            resource("v1", "Prometheus", mounting("server")),
            resource("v1alpha1", "PrometheusAgent", mounting("agent")),
            resource("v1", "Alertmanager", mounting("alerts")),
            resource("v1", "ThanosRuler", json!({"queryConfig": {"name": "ruler", "key": "key"}})),
        ],
        steps: vec![
            step("server", "prometheus-main", 2, "prometheuses/main"),
            step("agent", "prom-agent-main", 2, "prometheusagents/main"),
            step("alerts", "alertmanager-main", 2, "alertmanagers/main"),
            step("ruler", "thanos-ruler-main", 1, "thanosrulers/main"),
        ],
        ..Trial::default()
    }
}

/// What the trials of VictoriaMetrics' operator share.
fn victoria_operator() -> Trial {
    Trial {
        groups: &["operator.victoriametrics.com"],
        companions: e2e::real::VM_COMPANIONS.into(),
        args: "-webhook.enable -webhook.certDir=k8s-webhook-server/serving-certs",
        webhooks: &[Validating],
        ..Trial::default()
    }
}

fn victoria_metrics() -> Trial {
    let resource = |kind, spec| resource("operator.victoriametrics.com/v1beta1", kind, "main", spec);
    let part = |secret: &str| json!({"replicaCount": 2, "secrets": [secret]});
    let balancer = json!({"enabled": true, "spec": {"replicaCount": 2, "extraEnvs": from_secret("balancer")}});
    let cluster = json!({"retentionPeriod": "1", "vminsert": part("insert"), "vmselect": part("select"),
                         "vmstorage": part("storage"), "requestsLoadBalancer": balancer});
    Trial {
        objects: vec![
            resource("VMCluster", cluster),
            resource("VMAlertmanager", part("alerts")),
            resource("VMSingle", json!({"retentionPeriod": "1", "secrets": ["single"]})),
            resource("VMAuth", part("auth")),
        ],
        steps: vec![
            step("insert", "vminsert-main", 2, "vmclusters/main"),
            step("select", "vmselect-main", 2, "vmclusters/main"),
            step("storage", "vmstorage-main", 2, "vmclusters/main"),
            step("balancer", "vmclusterlb-main", 2, "vmclusters/main"),
            step("alerts", "vmalertmanager-main", 2, "vmalertmanagers/main"),
            step("single", "vmsingle-main", 1, "vmsingles/main"),
            step("auth", "vmauth-main", 2, "vmauths/main"),
        ],
        ..victoria_operator()
    }
}

fn redis() -> Trial {
    let spec = json!({"kubernetesConfig": {"image": "redis:7", "redisSecret": {"name": "password", "key": "key"}}});
    Trial {
        groups: &["redis.redis.opstreelabs.in"],
        args: "manager --enable-webhooks=true",
        webhooks: &[Validating],
        objects: vec![resource("redis.redis.opstreelabs.in/v1beta2", "Redis", "cache", spec)],
        steps: vec![step("password", "cache", 1, "redis/cache")],
        ..Trial::default()
    }
}

fn fluent() -> Trial {
    let (bit, daemon) = ("fluentbit.fluent.io/v1alpha2", "fluentd.fluent.io/v1alpha1");
    let spec = |more: Value| json!({"image": "fluent:1", "fluentBitConfigName": "fluent-bit-config"}).with(more);
    let pipeline = "Input Filter Output ClusterInput ClusterFilter ClusterOutput";
    Trial {
        groups: &["fluentbit.fluent.io", "fluentd.fluent.io"],
        companions: vec![
            (bit, pipeline),
            (bit, "FluentBitConfig Parser MultilineParser ClusterFluentBitConfig ClusterParser ClusterMultilineParser"),
            (daemon, pipeline),
            (daemon, "FluentdConfig ClusterFluentdConfig"),
        ],
        objects: vec![
            resource(bit, "FluentBit", "bit", spec(json!({"envVars": from_secret("bit")}))).labelled("app", "bit"),
            resource(bit, "Collector", "collector", spec(json!({"secrets": ["collector"]})))
                .labelled("app", "collector"),
            resource(
                daemon,
                "Fluentd",
                "daemon",
                json!({"image": "fluentd:1", "replicas": 2, "envVars": from_secret("daemon")}),
            ),
            object(bit, "ClusterFluentBitConfig", "fluent-bit-config")
                .with(json!({"spec": {"namespace": trial::NAMESPACE}})),
            secret("daemon-config", &[]),
        ],
        steps: vec![
            step("bit", "bit", NODES, "fluentbits/bit"),
            step("collector", "collector", 1, "collectors/collector"),
            step("daemon", "daemon", 2, "fluentds/daemon"),
        ],
        ..Trial::default()
    }
}

fn open_search() -> Trial {
    let kinds = "OpensearchActionGroup OpensearchComponentTemplate OpensearchIndexTemplate OpensearchRole \
                 OpensearchSnapshotPolicy OpensearchTenant OpensearchUser OpensearchUserRoleBinding OpenSearchISMPolicy";
    let pool = |name: &str, replicas: usize, role: &str| json!({"component": name, "replicas": replicas, "roles": [role], "env": from_secret(name), "persistence": {"emptyDir": {}}});
    let spec = json!({
        "general": {"serviceName": "search", "version": "2.19.0", "operatorClusterURL": "127.0.0.1", "httpPort": 9200,
                    "setVMMaxMapCount": false},
        "dashboards": {"enable": true, "replicas": 1, "version": "2.19.0", "env": from_secret("ui")},
        "nodePools": [pool("cold", 3, "cluster_manager"), pool("hot", 2, "data")],
    });
    let always_green = |path: &str| match path.starts_with("/_cat") {
        true => json!([]),
        false => {
            json!({"status": "green", "acknowledged": true, "version": {"number": "2.19.0", "distribution": "opensearch"}})
        }
    };
    Trial {
        groups: &["opensearch.org", "opensearch.opster.io"],
        companions: vec![("opensearch.org/v1", kinds), ("opensearch.opster.io/v1", kinds)],
        args: "--enable-webhooks=false",
        application: Some((9200, always_green)),
        objects: vec![resource("opensearch.org/v1", "OpenSearchCluster", "search", spec)],
        // Just after creating the Deployment, the operator rolls it once by itself, to drop a stray annotation.
        settled: Some(
            |ns| matches!(&ns.pods("search-dashboards")[..], [pod] if pod.annotations["opensearch.org/last-applied"].is_null()),
        ),
        steps: vec![
            step("hot", "search-hot", 2, "opensearchclusters/search"),
            step("ui", "search-dashboards", 1, "opensearchclusters/search"),
            step("cold", "search-cold", 3, "opensearchclusters/search"),
        ],
        ..Trial::default()
    }
}

/// The Secret comes in through `spec.tls`, so that the stamp has to create the pod template.
fn rabbitmq() -> Trial {
    Trial {
        groups: &["rabbitmq.com"],
        env: &[("OPERATOR_NAMESPACE", "default")],
        webhooks: &[Mutating, Validating],
        objects: vec![resource(
            "rabbitmq.com/v1beta1",
            "RabbitmqCluster",
            "queue",
            json!({"image": "rabbitmq:4", "tls": {"secretName": "tls"}}),
        )],
        keys: Some(&["tls.crt", "tls.key"]),
        steps: vec![step("tls", "queue-server", 1, "rabbitmqclusters/queue")],
        ..Trial::default()
    }
}

fn open_telemetry() -> Trial {
    let pipeline = json!({"traces": {"receivers": ["otlp"], "exporters": ["debug"]}});
    let config = json!({"receivers": {"otlp": {"protocols": {"grpc": {}}}}, "exporters": {"debug": {}}, "service": {"pipelines": pipeline}});
    let collector = json!({"mode": "deployment", "replicas": 2, "env": from_secret("collector"), "config": config});
    let allocator = json!({"replicas": 1, "env": from_secret("allocator")});
    Trial {
        groups: &["opentelemetry.io"],
        companions: vec![("opentelemetry.io/v1alpha1", "Instrumentation")],
        env: &[("ENABLE_WEBHOOKS", "false")],
        objects: vec![
            resource("opentelemetry.io/v1beta1", "OpenTelemetryCollector", "main", collector),
            resource("opentelemetry.io/v1alpha1", "TargetAllocator", "lone", allocator),
        ],
        steps: vec![
            step("collector", "main-collector", 2, "opentelemetrycollectors/main"),
            step("allocator", "lone-targetallocator", 1, "targetallocators/lone"),
        ],
        ..Trial::default()
    }
}

/// Its webhooks are off, so their defaults and labels are written out.
fn leader_worker_set() -> Trial {
    let group = json!({"labels": {"leaderworkerset.sigs.k8s.io/group-index": "0"}});
    let leader = json!({"metadata": group, "spec": {"containers": [{"name": "leader", "image": "app:1"}]}});
    let spec = json!({
        "replicas": 1,
        "networkConfig": {"subdomainPolicy": "Shared"},
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxUnavailable": 1, "maxSurge": 0, "partition": 0}},
        "leaderWorkerTemplate": {"size": 3, "restartPolicy": "None", "leaderTemplate": leader, "workerTemplate": template("worker", "db")},
    });
    Trial {
        groups: &["leaderworkerset.x-k8s.io"],
        companions: vec![("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet DisaggregatedSetRoleScaler")],
        args: "--leader-elect=false --metrics-bind-address=0 --config=lws.yaml",
        env: &[("ENABLE_WEBHOOKS", "false")],
        files: &[(
            "lws.yaml",
            "apiVersion: config.lws.x-k8s.io/v1alpha1\nkind: Configuration\ninternalCertManagement: {enable: false}",
        )],
        objects: vec![resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "model", spec)],
        steps: vec![Step {
            workloads: vec![("model-0", 2), ("model", 1)],
            ..step("db", "", 0, "leaderworkersets/model")
        }],
        ..Trial::default()
    }
}

/// The datacenter has no `podTemplateSpec`, so that the stamp has to create it.
fn cassandra() -> Trial {
    let images = json!({"apiVersion": "config.k8ssandra.io/v1beta2", "kind": "ImageConfig",
        "images": {"system-logger": {"name": "logger", "tag": "1"}, "config-builder": {"name": "builder", "tag": "1"},
                   "k8ssandra-client": {"name": "client", "tag": "1"}},
        "types": {"cassandra": {"name": "cassandra"}}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "any", "resources": {"requests": {"storage": "1Gi"}}});
    let volume = json!({"name": "db", "mountPath": "/db", "volumeSource": {"secret": {"secretName": "db"}}});
    let spec = json!({"clusterName": "ring", "serverType": "cassandra", "serverVersion": "4.1.0", "size": 1,
                      "managementApiAuth": {"insecure": {}},
                      "storageConfig": {"cassandraDataVolumeClaimSpec": claim, "additionalVolumes": [volume]}});
    let started = json!({"cassandra.datastax.com/node-state": "Started"});
    Trial {
        groups: &["cassandra.datastax.com"],
        companions: vec![("control.k8ssandra.io/v1alpha1", "CassandraTask ScheduledTask")],
        args: "--webhook-cert-path=k8s-webhook-server/serving-certs",
        webhooks: &[Mutating, Validating],
        settings: vec![
            config_map("images", &[("image_config.yaml", &images.to_string())])
                .labelled("k8ssandra.io/config", "image"),
        ],
        application: Some((
            8080,
            |_| json!({"cassandra_version": "4.1.0", "entity": [{"HOST_ID": "1", "RPC_ADDRESS": "127.0.0.1", "IS_ALIVE": "true", "STATUS": "NORMAL"}]}),
        )),
        pod_patch: Some(json!({"metadata": {"labels": started}, "status": {"podIP": "127.0.0.1"}})),
        objects: vec![resource("cassandra.datastax.com/v1beta1", "CassandraDatacenter", "dc", spec)],
        steps: vec![step("db", "ring-dc-default-sts", 1, "cassandradatacenters/dc")],
        ..Trial::default()
    }
}

/// Only the Pooler is tried: a Cluster's pods need a PostgreSQL that answers.
fn cloudnative_pg() -> Trial {
    let version = "postgresql.cnpg.io/v1";
    let pooler =
        json!({"cluster": {"name": "pg"}, "instances": 2, "pgbouncer": {}, "template": template("pgbouncer", "db")});
    Trial {
        groups: &["postgresql.cnpg.io"],
        companions: vec![(
            version,
            "Backup ScheduledBackup ImageCatalog ClusterImageCatalog Database DatabaseRole FailoverQuorum Publication Subscription",
        )],
        args: "controller",
        files: &[("operator/manager_amd64", ""), ("operator/manager_arm64", "")],
        env: &[("OPERATOR_NAMESPACE", "default"), ("WEBHOOK_CERT_DIR", "."), ("OPERATOR_IMAGE_NAME", "cnpg:1")],
        objects: vec![
            resource(version, "Pooler", "pool", pooler),
            object(version, "Cluster", "pg").with(json!({"spec": {"instances": 1, "storage": {"size": "1Gi"}}})),
        ],
        steps: vec![step("db", "pool", 2, "poolers/pool")],
        ..Trial::default()
    }
}

fn mariadb() -> Trial {
    let spec = json!({"storage": {"size": "1Gi"}, "tls": {"enabled": false}, "env": from_secret("db")});
    Trial {
        groups: &["k8s.mariadb.com"],
        companions: vec![(
            "k8s.mariadb.com/v1alpha1",
            "Backup Connection Database ExternalMariaDB Grant PhysicalBackup PointInTimeRecovery Restore SqlJob User",
        )],
        env: &[
            ("MARIADB_OPERATOR_NAME", "operator"),
            ("MARIADB_OPERATOR_NAMESPACE", "default"),
            ("MARIADB_OPERATOR_SA_PATH", "/dev/null"),
            ("MARIADB_OPERATOR_IMAGE", "operator:1"),
            ("RELATED_IMAGE_MARIADB", "mariadb:11.8.2"),
            ("RELATED_IMAGE_MARIADB_NAME", "mariadb"),
            ("RELATED_IMAGE_MAXSCALE", "maxscale:1"),
            ("RELATED_IMAGE_EXPORTER", "exporter:1"),
            ("RELATED_IMAGE_EXPORTER_MAXSCALE", "exporter:1"),
            ("MARIADB_GALERA_LIB_PATH", "/galera.so"),
            ("MARIADB_DEFAULT_VERSION", "11.8"),
        ],
        objects: vec![resource("k8s.mariadb.com/v1alpha1", "MariaDB", "maria", spec)],
        steps: vec![step("db", "maria", 1, "mariadbs/maria")],
        ..Trial::default()
    }
}

/// With Flagger's own tracking off, the stamp on the target starts the release that replaces the primary's pods.
fn flagger() -> Trial {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"provider": "kubernetes", "targetRef": target, "service": {"port": 80}, "skipAnalysis": true,
                      "analysis": {"interval": "10s", "iterations": 1, "threshold": 1}});
    Trial {
        groups: &["flagger.app"],
        companions: vec![("flagger.app/v1beta1", "MetricTemplate AlertProvider")],
        args: "-kubeconfig=kubeconfig -mesh-provider=kubernetes -enable-config-tracking=false -control-loop-interval=1s \
               -metrics-server=http://127.0.0.1:9090",
        objects: vec![
            deployment("web", 1).auto().uses_secret("db"),
            object("flagger.app/v1beta1", "Canary", "web").with(json!({"spec": spec})),
        ],
        settled: Some(|ns| ns.get("Canary", "web")["status"]["phase"] == "Initialized"),
        steps: vec![step("db", "web-primary", 1, "deployments/web")],
        ..Trial::default()
    }
}
