//! Every setting, declared once. [`gather`] fills them from flags, the environment and a file.

mod annotation_keys;
mod flags;
mod layers;
mod obsolete;
mod selector;
mod text;
mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum};

pub use self::{
    annotation_keys::{AnnotationKeys, TypedKeys},
    flags::joined,
    layers::gather,
    obsolete::Obsolete,
    selector::Selector,
    text::SettingsText,
    values::{List, Url, name as parse_name},
};
use crate::model::{SourceKind, parse_duration};

#[derive(Args, Clone, Debug)]
pub struct Settings {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub reloads: Reloads,
    #[command(flatten)]
    pub scope: WatchScope,
    #[command(flatten)]
    pub process: Process,
    #[command(flatten)]
    pub alerts: Alerts,
    #[command(flatten)]
    pub keys: AnnotationKeys,
    #[command(flatten)]
    pub obsolete: Obsolete,
}

/// What the subcommands take too.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Cluster and mappings")]
pub struct Common {
    /// YAML file of settings, named like the flags
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Kubeconfig file; else $KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// User to impersonate, as for kubectl
    #[arg(long = "as", global = true, value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub as_user: Option<String>,
    /// Group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    pub as_group: Vec<String>,
    /// The controller's namespace, where it keeps its state. The commands find it; for `run` it is the pod's own, else the context's
    #[arg(long, global = true, value_name = "NAMESPACE", value_parser = values::name)]
    pub state_namespace: Option<String>,
    /// The controller's name, so that several can share a namespace; else operator-reloader
    #[arg(long, global = true, value_name = "NAME", value_parser = values::name)]
    pub instance: Option<String>,
    /// Folder of mapping files, reread while running; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    pub mappings_dir: Vec<PathBuf>,
    /// Folder of policy files, reread while running; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    pub policy_dir: Vec<PathBuf>,
    /// Built-in operators to treat as unmapped
    #[arg(long, global = true, value_name = "LIST", value_parser = values::list)]
    pub disabled_operators: Vec<List>,
    /// Deadline of a read from the API server; a list gets 3 times as long, and a write 3.5 times
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION", value_parser = values::period)]
    pub request_timeout: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reloads")]
pub struct Reloads {
    /// How long a target's sources must be quiet before it reloads
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = parse_duration)]
    pub delay: Duration,
    /// How long a reload may go without progress before it is reported as stalled
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = values::period)]
    pub rollout_timeout: Duration,
    /// The longest that a reload waits for a Helm, Flux or Argo CD deploy, besides its hooks; 0s never waits
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    pub deploy_wait: Duration,
    /// Count only the keys that pods consume, or every key of a source
    #[arg(long, value_enum, default_value = "keys")]
    pub track: Track,
    /// Opt in every workload that does not opt out, except Jobs and CronJobs
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub auto_reload_all: bool,
    /// Reload when a source is deleted, unless new pods would need it
    #[arg(long, action = ArgAction::Set, default_value = "false", value_name = "BOOL", value_parser = values::only_true)]
    pub reload_on_delete: bool,
    /// How a workload without a mapped owner is stamped
    #[arg(long, value_enum, default_value = "annotations")]
    pub reload_strategy: ReloadStrategy,
    /// Pod annotation that takes the stamp
    #[arg(long, default_value = "operator-reloader.io/stamp", value_name = "KEY", value_parser = values::key)]
    pub stamp_key: String,
    /// What to do when the stamp has been removed twice; auto evicts where the target was opted in by name
    #[arg(long, value_enum, default_value = "auto")]
    pub on_revert: OnRevert,
    /// Back off after this many reloads of one target within the brake window; 0 never does
    #[arg(long, default_value_t = 5, value_name = "N")]
    pub brake_reloads: usize,
    /// The span in which reloads are counted; the first back-off is a twentieth of it
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = values::period)]
    pub brake_window: Duration,
    /// Have the cheapest target of a namespace prove a change before the others get it
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub canary: bool,
    /// How long a new pod must stay ready, with no restart, to prove a change
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = parse_duration)]
    pub canary_soak: Duration,
    /// Most reloads under way at once; 0 is unlimited
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub max_concurrent_rollouts: usize,
    /// Halt a change in every namespace once this many of its reloads have stalled; 0 never does
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub halt_after_failures: usize,
    /// For TLS Secrets: guard against a bad new certificate, or only report when that of stale pods expires
    #[arg(long, value_enum, ignore_case = true, default_value = "guard")]
    pub certificates: Certificates,
    /// Write nothing, and log each patch that would be sent
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub dry_run: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Scope")]
pub struct WatchScope {
    /// Watch only these namespaces; else $KUBERNETES_NAMESPACE, else all
    #[arg(long, value_name = "LIST", value_parser = values::namespaces)]
    pub namespaces: Vec<List>,
    /// Leave these namespaces alone, when watching all
    #[arg(long, value_name = "LIST", value_parser = values::list)]
    pub namespaces_to_ignore: Vec<List>,
    /// Act only in namespaces with these labels, when watching all
    #[arg(long, value_name = "SELECTOR")]
    pub namespace_selector: Vec<Selector>,
    /// Track only sources with these labels
    #[arg(long, value_name = "SELECTOR")]
    pub resource_label_selector: Vec<Selector>,
    /// A kind of source never to read: configmaps or secrets
    #[arg(long, value_name = "LIST", value_parser = values::one_of(&["configmaps", "secrets"]))]
    pub resources_to_ignore: Vec<List>,
    /// Kinds of workload never to reload: jobs, cronjobs
    #[arg(long, value_name = "LIST", value_parser = values::one_of(&["jobs", "cronjobs"]))]
    pub ignored_workload_types: Vec<List>,
    /// Reload Argo Rollouts, where the cluster has them
    #[arg(long = "is-Argo-Rollouts", alias = "is-argo-rollouts", action = ArgAction::Set, default_value = "true",
        value_name = "BOOL", value_parser = values::only_true)]
    pub is_argo_rollouts: bool,
    /// Reload OpenShift DeploymentConfigs, where the cluster has them
    #[arg(long, action = ArgAction::Set, default_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub is_openshift: bool,
    /// Reload when the Secrets Store CSI driver rotates a secret
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub enable_csi_integration: bool,
    /// The one namespace that a command asks about.
    #[arg(skip)]
    pub focus: Option<String>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Process")]
pub struct Process {
    /// Where /metrics, /live and /readyz are served
    #[arg(long, default_value = ":9090", value_name = "ADDRESS", value_parser = values::address)]
    pub metrics_addr: SocketAddr,
    /// Name targets and namespaces in /metrics only to a request with the bearer token in this file
    #[arg(long, value_name = "FILE")]
    pub metrics_token_file: Option<PathBuf>,
    /// Count reloads by namespace too; also METRICS_COUNT_BY_NAMESPACE=enabled
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub metrics_count_by_namespace: bool,
    /// How long a standby waits for a silent leader
    #[arg(long, alias = "leader-election-lease-duration", default_value = "15s", value_name = "DURATION",
        value_parser = values::period)]
    pub lease_duration: Duration,
    /// trace, debug, info, warning or error
    #[arg(long, default_value = "info", value_name = "LEVEL", value_parser = values::level)]
    pub log_level: tracing::Level,
    /// text or json
    #[arg(
        long,
        value_enum,
        default_value = "text",
        ignore_case = true,
        hide_possible_values = true,
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Alerts")]
pub struct Alerts {
    /// Alert when a reload is done, stalled or reverted; also ALERT_ON_RELOAD
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_name = "BOOL", value_parser = values::boolean)]
    pub alert_on_reload: bool,
    /// Where alerts go; also ALERT_WEBHOOK_URL
    #[arg(long, value_name = "URL", value_parser = values::UrlParser)]
    pub alert_webhook_url: Option<Url>,
    /// slack, teams or gchat; anything else is plain text; also ALERT_SINK
    #[arg(long, value_name = "SINK")]
    pub alert_sink: Option<String>,
    /// HTTP proxy for alerts; also ALERT_WEBHOOK_PROXY
    #[arg(long, value_name = "URL", value_parser = values::UrlParser)]
    pub alert_proxy: Option<Url>,
    /// Text to put before each alert; also ALERT_ADDITIONAL_INFO
    #[arg(long, value_name = "TEXT")]
    pub alert_additional_info: Option<String>,
    /// Post to this URL when a used source changes, instead of reloading
    #[arg(long, value_name = "URL", value_parser = values::UrlParser)]
    pub webhook_url: Option<Url>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Track {
    Keys,
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ReloadStrategy {
    Annotations,
    EnvVars,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Certificates {
    /// YAML 1.1 reads a bare `off` as false.
    #[value(alias = "false")]
    Off,
    Report,
    Guard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnRevert {
    Auto,
    Report,
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    #[value(alias = "")]
    Text,
    Json,
}

impl Common {
    pub fn instance(&self) -> &str {
        self.instance.as_deref().unwrap_or(env!("CARGO_PKG_NAME"))
    }
}

impl WatchScope {
    pub fn watches(&self, kind: SourceKind) -> bool {
        match kind {
            SourceKind::ConfigMap => !List::has(&self.resources_to_ignore, "configmaps"),
            SourceKind::Secret => !List::has(&self.resources_to_ignore, "secrets"),
            SourceKind::SecretProviderClass => self.enable_csi_integration,
        }
    }

    /// The namespaces to watch one by one; none means the whole cluster at once.
    pub fn watched(&self) -> Vec<&str> {
        self.focus.as_deref().map_or_else(|| List::items(&self.namespaces).collect(), |focus| vec![focus])
    }

    pub fn is_cluster_wide(&self) -> bool {
        List::items(&self.namespaces).next().is_none()
    }
}
