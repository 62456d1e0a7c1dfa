//! What `check` and `suggest` read from a cluster.

use anyhow::Context;
use serde_json::Value;

use crate::{api::Api, cli::mappings::authoring::suggest::LiveExample, config::mapping::crd::Crd};

pub async fn crds(api: &Api, wanted: impl Fn(&Crd) -> bool) -> anyhow::Result<Vec<Crd>> {
    let keep = |object| Crd::from_value(object).filter(&wanted);
    list(api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", keep).await
}

/// The objects of a kind that own workloads, with those workloads.
pub async fn evidence(api: &Api, crd: &Crd) -> anyhow::Result<Vec<LiveExample>> {
    let Some((version, _)) = crd.version(None) else { return Ok(Vec::new()) };
    let url = format!("/apis/{}/{version}/{}", crd.kind.group, crd.plural());
    let mut found = list(api, &url, |owner| Some(LiveExample { owner, workloads: Vec::new() })).await?;
    if found.is_empty() {
        return Ok(found);
    }
    for plural in ["deployments", "statefulsets", "daemonsets"] {
        let owned = |workload: Value| {
            let references = workload["metadata"]["ownerReferences"].as_array()?;
            let owns =
                |evidence: &LiveExample| references.iter().any(|r| r["uid"] == evidence.owner["metadata"]["uid"]);
            Some((found.iter().position(owns)?, workload))
        };
        for (position, workload) in list(api, &format!("/apis/apps/v1/{plural}"), owned).await? {
            found[position].workloads.push(workload);
        }
    }
    found.retain(|evidence| !evidence.workloads.is_empty());
    Ok(found)
}

async fn list<T>(api: &Api, path: &str, keep: impl Fn(Value) -> Option<T>) -> anyhow::Result<Vec<T>> {
    let mut kept = Vec::new();
    let each = |json: &[u8]| serde_json::from_slice(json).map(|object| kept.extend(keep(object)));
    let resource = path.rsplit('/').next().unwrap_or(path);
    api.list_path(path, each).await.with_context(|| format!("cannot list {resource}"))?;
    Ok(kept)
}
