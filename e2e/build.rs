//! Turns each optional input into a `cfg`, so that a test which lacks its input is reported as ignored.

const OPTIONAL_INPUTS: &[&str] = &[
    "E2E_ARGO_ROLLOUTS",
    "E2E_CASS_OPERATOR",
    "E2E_CLICKHOUSE_OPERATOR",
    "E2E_CNPG_OPERATOR",
    "E2E_CRDS",
    "E2E_ECK_OPERATOR",
    "E2E_FLAGGER",
    "E2E_FLUENT_OPERATOR",
    "E2E_GRAFANA_OPERATOR",
    "E2E_KNATIVE_CONTROLLER",
    "E2E_KRUISE_MANAGER",
    "E2E_LWS_CONTROLLER",
    "E2E_MARIADB_OPERATOR",
    "E2E_MILVUS_OPERATOR",
    "E2E_OLDER_CRDS",
    "E2E_OPENSEARCH_OPERATOR",
    "E2E_OTEL_OPERATOR",
    "E2E_PROMETHEUS_OPERATOR",
    "E2E_PROMTOOL",
    "E2E_RABBITMQ_OPERATOR",
    "E2E_REDIS_OPERATOR",
    "E2E_RELEASED",
    "E2E_RELEASED_FORMAT_2",
    "E2E_RELEASED_LAST",
    "E2E_RELOADER",
    "E2E_TIDB_OPERATOR",
    "E2E_VAULT_OPERATOR",
    "E2E_VM_OPERATOR",
];

fn main() {
    for variable in OPTIONAL_INPUTS {
        let cfg = variable.to_lowercase();
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if std::env::var_os(variable).is_some_and(|value| !value.is_empty()) {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
}
