//! Flags that are accepted and ignored, so that Reloader's arguments still work.

use clap::Args;

/// Reloader's flags that have no work left to do here.
#[derive(Args, Clone, Debug)]
pub struct Obsolete {
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_ha: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    sync_after_restart: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_pprof: Option<String>,
    #[arg(long, hide = true)]
    pprof_addr: Option<String>,
    #[arg(long, hide = true)]
    reload_on_create: Option<String>,
    #[arg(long, hide = true)]
    pause_deployment_time_annotation: Option<String>,
}

impl Obsolete {
    /// Each flag that was given, and why it is not needed.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        const NO_PPROF: &str = "pprof profiles Go programs, and this is none";
        [
            (&self.enable_ha, "--enable-ha", "leader election is always on"),
            (&self.sync_after_restart, "--sync-after-restart", "changes made while stopped are always caught up"),
            (&self.enable_pprof, "--enable-pprof", NO_PPROF),
            (&self.pprof_addr, "--pprof-addr", NO_PPROF),
            (&self.reload_on_create, "--reload-on-create", "a new source always reloads pods that started without it"),
            (&self.pause_deployment_time_annotation, "--pause-deployment-time-annotation", "pauses are in the ledger"),
        ]
        .into_iter()
        .filter(|(value, ..)| value.is_some())
        .map(|(_, flag, why)| (flag, why))
    }
}
