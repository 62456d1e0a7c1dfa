//! The keys of Reloader's annotations, which flags can rename.

use clap::Args;

use crate::model::SourceKind;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Annotation keys")]
pub struct AnnotationKeys {
    /// Opts in for every source that the pods use
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "reloader.stakater.com/auto")]
    pub auto_annotation: String,
    /// The same, for ConfigMaps
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "configmap.reloader.stakater.com/auto")]
    pub configmap_auto_annotation: String,
    /// The same, for Secrets
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "secret.reloader.stakater.com/auto")]
    pub secret_auto_annotation: String,
    /// The same, for SecretProviderClasses
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "secretproviderclass.reloader.stakater.com/auto"
    )]
    pub secretproviderclass_auto_annotation: String,
    /// Names the ConfigMaps to track
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "configmap.reloader.stakater.com/reload")]
    pub configmap_annotation: String,
    /// Names the Secrets to track
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "secret.reloader.stakater.com/reload")]
    pub secret_annotation: String,
    /// Names the SecretProviderClasses to track
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "secretproviderclass.reloader.stakater.com/reload"
    )]
    pub secretproviderclass_annotation: String,
    /// Names the ConfigMaps not to track
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "configmaps.exclude.reloader.stakater.com/reload"
    )]
    pub configmap_exclude_annotation: String,
    /// Names the Secrets not to track
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "secrets.exclude.reloader.stakater.com/reload"
    )]
    pub secret_exclude_annotation: String,
    /// Names the SecretProviderClasses not to track
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "secretproviderclasses.exclude.reloader.stakater.com/reload"
    )]
    pub secretproviderclass_exclude_annotation: String,
    /// Opts in for the used sources that carry the match annotation
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "reloader.stakater.com/search")]
    pub auto_search_annotation: String,
    /// Marks a source for search
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "reloader.stakater.com/match")]
    pub search_match_annotation: String,
    /// Marks a source as never tracked
    #[arg(long, hide_short_help = true, value_name = "KEY", default_value = "reloader.stakater.com/ignore")]
    pub ignore_annotation: String,
    /// Gathers changes for a period
    #[arg(
        long,
        hide_short_help = true,
        value_name = "KEY",
        default_value = "deployment.reloader.stakater.com/pause-period"
    )]
    pub pause_deployment_annotation: String,
}

/// The keys that are for one kind of source.
pub struct TypedKeys<'a> {
    pub auto: &'a str,
    pub reload: &'a str,
    pub exclude: &'a str,
}

impl AnnotationKeys {
    pub fn typed(&self, kind: SourceKind) -> TypedKeys<'_> {
        match kind {
            SourceKind::ConfigMap => TypedKeys {
                auto: &self.configmap_auto_annotation,
                reload: &self.configmap_annotation,
                exclude: &self.configmap_exclude_annotation,
            },
            SourceKind::Secret => TypedKeys {
                auto: &self.secret_auto_annotation,
                reload: &self.secret_annotation,
                exclude: &self.secret_exclude_annotation,
            },
            SourceKind::SecretProviderClass => TypedKeys {
                auto: &self.secretproviderclass_auto_annotation,
                reload: &self.secretproviderclass_annotation,
                exclude: &self.secretproviderclass_exclude_annotation,
            },
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        let untyped = [
            &self.auto_annotation,
            &self.auto_search_annotation,
            &self.search_match_annotation,
            &self.ignore_annotation,
            &self.pause_deployment_annotation,
        ];
        let typed = SourceKind::ALL.map(|kind| self.typed(kind));
        untyped.map(String::as_str).into_iter().chain(typed.into_iter().flat_map(|it| [it.auto, it.reload, it.exclude]))
    }
}
