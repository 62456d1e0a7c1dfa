//! The trials of ECK, Grafana's operator, and more of VictoriaMetrics' kinds.

use e2e::kubelet::NODES;
use e2e::prelude::*;

use super::super::trial::{Step, Trial, step};
use super::{from_secret, resource, victoria_operator};

/// The pods mount only the operator's copy of each certificate, which it makes at its next pass.
pub fn victoria_metrics_certificates() -> Trial {
    let resource = |kind, spec| resource("operator.victoriametrics.com/v1beta1", kind, "main", spec);
    let endpoint = |secret| {
        let key = json!({"name": secret, "key": "key"});
        json!({"url": "https://127.0.0.1:8428", "tlsConfig": {"cert": {"secret": key}, "keySecret": key}})
    };
    let alert = json!({"datasource": endpoint("alert"), "notifier": {"url": "http://127.0.0.1:9093"}});
    Trial {
        env: &[("VM_FORCERESYNCINTERVAL", "3s")],
        objects: vec![
            resource("VMAlert", alert),
            resource("VMAgent", json!({"remoteWrite": [endpoint("agent")], "selectAllByDefault": true})),
        ],
        steps: vec![
            Step {
                copy: Some("tls-assets-vmalert-main/trial_alert_key"),
                ..step("alert", "vmalert-main", 1, "vmalerts/main")
            },
            Step {
                copy: Some("tls-assets-vmagent-main/trial_agent_key"),
                ..step("agent", "vmagent-main", 1, "vmagents/main")
            },
        ],
        ..victoria_operator()
    }
}

pub fn victoria_logs_and_traces() -> Trial {
    let resource = |kind, spec| resource("operator.victoriametrics.com/v1", kind, "main", spec);
    let part = |secret| json!({"replicaCount": 1, "extraEnvs": from_secret(secret)});
    let agent = part("agent").with(json!({"remoteWrite": [{"url": "http://127.0.0.1:9428"}]}));
    Trial {
        objects: vec![
            resource("VLSingle", part("logs")),
            resource("VTSingle", part("traces")),
            resource("VLAgent", agent),
            resource("VLCluster", json!({"vlinsert": part("l1"), "vlselect": part("l2"), "vlstorage": part("l3")})),
            resource("VTCluster", json!({"insert": part("t1"), "select": part("t2"), "storage": part("t3")})),
        ],
        steps: vec![
            step("logs", "vlsingle-main", 1, "vlsingles/main"),
            step("traces", "vtsingle-main", 1, "vtsingles/main"),
            step("agent", "vlagent-main", 1, "vlagents/main"),
            step("l1", "vlinsert-main", 1, "vlclusters/main"),
            step("l2", "vlselect-main", 1, "vlclusters/main"),
            step("l3", "vlstorage-main", 1, "vlclusters/main"),
            step("t1", "vtinsert-main", 1, "vtclusters/main"),
            step("t2", "vtselect-main", 1, "vtclusters/main"),
            step("t3", "vtstorage-main", 1, "vtclusters/main"),
        ],
        ..victoria_operator()
    }
}

/// An Elasticsearch rolls only if its API answers, and an ElasticMapsServer needs a licence, so neither is tried.
pub fn eck() -> Trial {
    const KEY: &str = "secret-token";
    let resource = |group: &str, kind, spec: Value| {
        resource(&group.replace('/', ".k8s.elastic.co/"), kind, "main", spec.with(json!({"version": "8.17.0"})))
    };
    let pods = |container, secret| {
        let env = json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": secret, "key": KEY}}}]);
        json!({"podTemplate": {"spec": {"containers": [{"name": container, "env": env}]}}})
    };
    let one = |container, secret| pods(container, secret).with(json!({"count": 1}));
    Trial {
        groups: &[
            "agent.k8s.elastic.co",
            "apm.k8s.elastic.co",
            "autoops.k8s.elastic.co",
            "autoscaling.k8s.elastic.co",
            "beat.k8s.elastic.co",
            "elasticsearch.k8s.elastic.co",
            "enterprisesearch.k8s.elastic.co",
            "kibana.k8s.elastic.co",
            "logstash.k8s.elastic.co",
            "maps.k8s.elastic.co",
            "packageregistry.k8s.elastic.co",
            "stackconfigpolicy.k8s.elastic.co",
        ],
        args: "manager --operator-namespace=default --enable-leader-election=false --disable-telemetry",
        keys: Some(&[KEY]),
        objects: vec![
            resource("apm/v1", "ApmServer", json!({"count": 1})),
            resource("kibana/v1", "Kibana", one("kibana", "kibana")),
            resource("enterprisesearch/v1", "EnterpriseSearch", one("enterprise-search", "search")),
            resource("logstash/v1alpha1", "Logstash", one("logstash", "logstash")),
            resource("beat/v1beta1", "Beat", json!({"type": "filebeat", "daemonSet": pods("filebeat", "beat")})),
            resource("agent/v1alpha1", "Agent", json!({"deployment": pods("agent", "agent")})),
        ],
        steps: vec![
            step("main-apm-token", "main-apm-server", 1, "apmservers/main"),
            step("kibana", "main-kb", 1, "kibanas/main"),
            step("search", "main-ent", 1, "enterprisesearches/main"),
            step("logstash", "main-ls", 1, "logstashes/main"),
            step("beat", "main-beat-filebeat", NODES, "beats/main"),
            step("agent", "main-agent", 1, "agents/main"),
        ],
        ..Trial::default()
    }
}

/// The operator rolls by itself for the Secrets that the spec names, but not for the one that it generates.
pub fn grafana() -> Trial {
    Trial {
        groups: &["grafana.integreatly.org"],
        keys: Some(&["GF_SECURITY_ADMIN_PASSWORD", "GF_SECURITY_ADMIN_USER"]),
        objects: vec![resource("grafana.integreatly.org/v1beta1", "Grafana", "main", json!({}))],
        steps: vec![step("main-admin-credentials", "main-deployment", 1, "grafanas/main")],
        ..Trial::default()
    }
}
