//! Which Helm release or Argo CD Application an object belongs to, and whether that is deploying now.

use std::{fmt, sync::Arc};

use super::{
    application::{ApplicationKey, GitOps},
    wire::Metadata,
};
use crate::model::{Labels, SourceKind};

const HELM_RELEASE: &str = "meta.helm.sh/release-name";
const HELM_HOOK: &str = "helm.sh/hook";
const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const FLUX_NAME: &str = "helm.toolkit.fluxcd.io/name";
/// Flux keeps a release beside its HelmRelease, unless told otherwise.
const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// Before version 3, Argo CD tracks by a label: its Helm chart's choice, or its own.
const TRACKING_LABELS: [&str; 2] = ["argocd.argoproj.io/instance", Labels::INSTANCE];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deploy {
    Helm {
        release: Box<str>,
        /// Where its revisions may be kept.
        namespaces: Box<[Arc<str>]>,
        /// The HelmRelease for which Flux runs Helm.
        flux: Option<Box<ApplicationKey>>,
    },
    /// Helm does not mark a hook with its release.
    HelmHook(Hook),
    /// The namespace is empty for an Application in Argo CD's own.
    ArgoCd(ApplicationKey),
}

/// When a hook runs, seen from the pass in which Helm applies the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Before,
    After,
}

impl Hook {
    /// One that can run on either side counts as running before, which makes a reload wait longer.
    fn of(events: &str) -> Option<Self> {
        let has = |names: [&str; 3]| events.split(',').any(|event| names.contains(&&*event.trim().to_lowercase()));
        if has(["pre-install", "pre-upgrade", "pre-rollback"]) {
            return Some(Self::Before);
        }
        has(["post-install", "post-upgrade", "post-rollback"]).then_some(Self::After)
    }
}

impl Deploy {
    pub(super) fn of(metadata: &Metadata) -> Option<Box<Self>> {
        let label = |key: &str| Some(metadata.labels.as_ref()?.get(key)?.as_str());
        let helm = || {
            let (release, namespace) = metadata.annotation(HELM_RELEASE).zip(metadata.annotation(HELM_NAMESPACE))?;
            let beside_flux = label(FLUX_NAMESPACE).filter(|flux| *flux != namespace);
            let namespaces = [namespace].into_iter().chain(beside_flux).map(|name| bounded(name).into()).collect();
            let flux = label(FLUX_NAME).zip(label(FLUX_NAMESPACE)).map(|(name, namespace)| {
                Box::new(ApplicationKey { tool: GitOps::Flux, name: name.into(), namespace: namespace.into() })
            });
            Some(Self::Helm { release: bounded(release).into(), namespaces, flux })
        };
        let hook = || Hook::of(metadata.annotation(HELM_HOOK)?).map(Self::HelmHook);
        let deploy = match metadata.annotation(TRACKING_ID) {
            // The id ends in the object's own name, unless a controller has copied it from another.
            Some(id) if id.rsplit('/').next() == Some(&metadata.name) => id.split(':').next().map(Self::argo_cd),
            Some(_) => None,
            None => hook().or_else(helm).or_else(|| TRACKING_LABELS.into_iter().find_map(label).map(Self::argo_cd)),
        };
        deploy.map(Box::new)
    }

    /// Takes `NAME`, or `NAMESPACE_NAME`.
    pub fn argo_cd(id: &str) -> Self {
        let id = bounded(id);
        let (namespace, name) = id.split_once('_').unwrap_or(("", id));
        Self::ArgoCd(ApplicationKey { tool: GitOps::ArgoCd, name: name.into(), namespace: namespace.into() })
    }

    /// The object whose status says whether this deploy is due or under way.
    pub fn application(&self) -> Option<&ApplicationKey> {
        match self {
            Self::Helm { flux, .. } => flux.as_deref(),
            Self::HelmHook(_) => None,
            Self::ArgoCd(application) => Some(application),
        }
    }
}

/// An annotation can be far longer than any name, and this is kept for every source.
fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(320)]
}

/// How the names of the Secrets, or ConfigMaps, that hold a release's revisions begin.
pub(super) fn revision_prefix(release: &str) -> String {
    format!("sh.helm.release.v1.{release}.v")
}

/// Where a release's revisions may be: Helm keeps them in Secrets, or in ConfigMaps if told to.
pub(super) fn revision_stores(namespaces: &[Arc<str>]) -> impl Iterator<Item = (&Arc<str>, SourceKind)> {
    namespaces.iter().flat_map(|namespace| [(namespace, SourceKind::Secret), (namespace, SourceKind::ConfigMap)])
}

/// By the labels of a release's revisions. An earlier one that was left pending does not count.
pub(super) fn is_pending<'a>(release: &str, revisions: impl Iterator<Item = &'a Labels>) -> bool {
    let revisions =
        revisions.filter(|labels| labels.get("owner") == Some("helm") && labels.get("name") == Some(release));
    let latest = revisions.max_by_key(|labels| labels.get("version")?.parse::<u64>().ok());
    latest.and_then(|labels| labels.get("status")).is_some_and(|status| status.starts_with("pending-"))
}

impl fmt::Display for Deploy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm { release, .. } => write!(f, "the Helm release {release}"),
            Self::HelmHook(_) => f.write_str("a Helm hook"),
            Self::ArgoCd(application) => write!(f, "the Argo CD Application {}", application.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_object_names_its_deploy() {
        let helm = json!({HELM_RELEASE: "app", HELM_NAMESPACE: "shop"});
        let release = |namespaces: &[&str]| {
            let flux = namespaces.get(1).map(|home| {
                Box::new(ApplicationKey { tool: GitOps::Flux, name: "web".into(), namespace: (*home).into() })
            });
            let namespaces = namespaces.iter().map(|it| (*it).into()).collect();
            Some(Deploy::Helm { release: "app".into(), namespaces, flux })
        };
        let (instance, application) = (json!({Labels::INSTANCE: "a"}), |name: &str| Some(Deploy::argo_cd(name)));
        let hook = |hook| Some(Deploy::HelmHook(hook));
        for (name, annotations, labels, expected) in [
            ("nothing", Value::Null, Value::Null, None),
            ("Helm", helm.clone(), instance.clone(), release(&["shop"])),
            ("Flux", helm, json!({FLUX_NAME: "web", FLUX_NAMESPACE: "flux"}), release(&["shop", "flux"])),
            ("an id", json!({TRACKING_ID: "team_b:/Secret:shop/db"}), instance.clone(), application("team_b")),
            ("a copied id", json!({TRACKING_ID: "b:x.io/ExternalSecret:shop/from"}), instance.clone(), None),
            ("a hook", json!({HELM_HOOK: "post-install, Pre-Upgrade"}), instance.clone(), hook(Hook::Before)),
            ("a late hook", json!({HELM_HOOK: "post-upgrade"}), Value::Null, hook(Hook::After)),
            ("a test", json!({HELM_HOOK: "test"}), Value::Null, None),
            ("a label", Value::Null, instance, application("a")),
        ] {
            let metadata = json!({"name": "db", "annotations": annotations, "labels": labels});
            assert_eq!(Deploy::of(&Metadata::deserialize(metadata).unwrap()).map(|it| *it), expected, "{name}");
        }
    }

    #[test]
    fn only_the_latest_revision_says_whether_a_release_is_pending() {
        for (name, revisions, expected) in [
            ("an upgrade", &[("app", "10", "pending-upgrade"), ("app", "9", "deployed")][..], true),
            ("a rollback past a hung upgrade", &[("app", "10", "deployed"), ("app", "9", "pending-upgrade")], false),
            ("a failure", &[("app", "2", "failed")], false),
            ("a release whose name begins alike", &[("app.v2", "1", "pending-install")], false),
            ("no revision", &[], false),
        ] {
            let labels = |&(name, version, status): &(&str, &str, &str)| -> Labels {
                [("owner", "helm"), ("name", name), ("version", version), ("status", status)].into_iter().collect()
            };
            assert_eq!(is_pending("app", revisions.iter().map(labels).collect::<Vec<_>>().iter()), expected, "{name}");
        }
    }
}
