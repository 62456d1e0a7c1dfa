//! Runs a kubeconfig's exec plugin. kube would run it three times to build one client, and each run can be a login.

use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

/// No error quotes what the plugin printed on standard output.
pub(super) fn run(plugin: &ExecConfig) -> Result<Credential> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Credential,
    }
    let program = plugin.command.as_deref().unwrap_or_default();
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    if is_interactive {
        command.stdin(Stdio::inherit()).stderr(Stdio::inherit());
    }
    let output = command
        .output()
        .map_err(|error| anyhow!("cannot start the plugin {program}: {error}; install it, or correct exec.command"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "the plugin {program} ended with {}; run it yourself to see why. {}",
        output.status,
        said.trim()
    );
    let printed: ExecCredential = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| anyhow!("the plugin {program} printed no ExecCredential; check exec.args"))?;
    Ok(printed.status)
}
