//! The trials of ClickHouse, Milvus, TiDB and Vault.

use std::process::Command;

use e2e::prelude::*;
use e2e::tools;

use super::super::trial::{Trial, step};
use super::{from_secret, resource, template};

pub fn vault() -> Trial {
    let config = json!({"storage": {"file": {"path": "/vault"}}, "listener": {"tcp": {"tls_disable": true}}});
    let configurer = json!({"containers": [{"name": "bank-vaults", "env": from_secret("configurer")}]});
    let spec = json!({"size": 1, "image": "vault:1.14.0", "config": config, "externalConfig": {"policies": []},
                      "vaultEnvsConfig": from_secret("server"), "vaultConfigurerPodSpec": configurer});
    Trial {
        groups: &["vault.banzaicloud.com"],
        env: &[("VAULT_MAX_RETRIES", "0")],
        objects: vec![resource("vault.banzaicloud.com/v1alpha1", "Vault", "main", spec)],
        settled: Some(configurer_has_its_configuration),
        steps: vec![step("server", "main", 1, "vaults/main"), step("configurer", "main-configurer", 1, "vaults/main")],
        ..Trial::default()
    }
}

/// The operator's first pass can miss the Secret that it has just made, and its second then rolls the configurer.
fn configurer_has_its_configuration(ns: &Namespace) -> bool {
    ns.list("Deployment").iter().any(|deployment| {
        let status = &deployment["status"];
        deployment["spec"]["template"]["spec"]["volumes"].to_string().contains("main-configurer")
            && status["observedGeneration"] == deployment["metadata"]["generation"]
            && status["replicas"] == status["updatedReplicas"]
    })
}

/// No server answers the operator's queries, so it is told not to wait for any.
pub fn click_house() -> Trial {
    let pods = template("clickhouse", "db").with(json!({"name": "pods"}));
    let spec = json!({"configuration": {"clusters": [{"name": "c"}]}, "templates": {"podTemplates": [pods]},
                      "defaults": {"templates": {"podTemplate": "pods"}}});
    Trial {
        groups: &["clickhouse.altinity.com", "clickhouse-keeper.altinity.com"],
        companions: vec![(
            "clickhouse.altinity.com/v1",
            "ClickHouseInstallationTemplate ClickHouseOperatorConfiguration",
        )],
        args: "--config=config.yaml --logtostderr -v=1",
        env: &[("OPERATOR_POD_NAMESPACE", "trial")],
        files: &[(
            "config.yaml",
            "reconcile: {statefulSet: {update: {timeout: 5, pollInterval: 1}}, \
             host: {wait: {exclude: 'no', queries: 'no', include: 'no', replicas: {all: 'no', new: 'no'}}}}",
        )],
        objects: vec![resource("clickhouse.altinity.com/v1", "ClickHouseInstallation", "main", spec)],
        pod_patch: Some(json!({"status": {"podIP": "127.0.0.1"}})),
        settled: Some(|ns| ns.get("ClickHouseInstallation", "main")["status"]["status"] == "Completed"),
        steps: vec![step("db", "chi-main-c-0-0", 1, "clickhouseinstallations/main")],
        ..Trial::default()
    }
}

/// The operator checks that etcd answers, and takes Azure's storage on trust. Its own templates are not needed.
pub fn milvus() -> Trial {
    let storage = json!({"external": true, "type": "Azure", "endpoint": "127.0.0.1:1", "secretRef": "storage"});
    let etcd = json!({"external": true, "endpoints": ["127.0.0.1:2379"]});
    let spec = json!({"dependencies": {"etcd": etcd, "storage": storage, "msgStreamType": "woodpecker"},
                      "components": {"image": "milvus:v2.6.0", "rollingMode": 2, "standalone": {"env": from_secret("db")}}});
    Trial {
        groups: &["milvus.io"],
        args: "--work-dir=./ --namespace=default",
        files: &[
            ("config/assets/charts/values.yaml", "{etcd: {}, minio: {}, pulsar: {}, pulsarv3: {}, kafka: {}}"),
            ("config/assets/templates/milvus.yaml.tmpl", "{}"),
            ("config/assets/templates/milvus-cluster.yaml.tmpl", "{}"),
            ("config/assets/templates/migration.yaml.tmpl", "{}"),
        ],
        dependency: Some(|| {
            let mut etcd = Command::new(tools::ETCD.path());
            etcd.arg("--data-dir=/var/run/etcd");
            etcd
        }),
        objects: vec![
            secret("storage", &[("accesskey", "account"), ("secretkey", "key")]),
            resource("milvus.io/v1beta1", "Milvus", "main", spec),
        ],
        steps: vec![step("db", "main-milvus-standalone", 1, "milvuses/main")],
        ..Trial::default()
    }
}

/// Only PD is tried, as one member that is always healthy.
pub fn tidb() -> Trial {
    let pd = json!({"baseImage": "pd", "config": "", "replicas": 1, "requests": {"storage": "1Gi"}, "env": from_secret("db")});
    // The operator goes no further while a claim has no volume.
    let size = json!({"storage": "1Gi"});
    let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/none"}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": "pd"});
    let healthy = |path: &str| {
        let member = json!({"name": "main-pd-0", "member_id": 1, "health": true,
                            "client_urls": ["http://main-pd-0.main-pd-peer.trial.svc:2379"]});
        match path {
            "/pd/api/v1/health" => json!([member]),
            "/pd/api/v1/leader" => member,
            _ => json!({"id": 1, "members": [member]}),
        }
    };
    Trial {
        groups: &["pingcap.com"],
        args: "-resync-duration=2s",
        env: &[("NAMESPACE", "default"), ("HELM_RELEASE", "tidb")],
        application: Some((2379, healthy)),
        hosts: "main-pd.trial",
        objects: vec![
            object("v1", "PersistentVolume", "pd").with(json!({"spec": volume})),
            object("v1", "PersistentVolumeClaim", "pd-main-pd-0").with(json!({"spec": claim})),
            resource("pingcap.com/v1alpha1", "TidbCluster", "main", json!({"version": "v8.1.0", "pd": pd})),
        ],
        steps: vec![step("db", "main-pd", 1, "tidbclusters/main")],
        ..Trial::default()
    }
}
