//! A program whose behaviour its value chooses: as a script for real containers, and as a model for simulated ones.

use std::time::Duration;

use serde_json::{Value, json};

use crate::objects::Edit;

/// With this value a program runs, and never serves. A container with this image never starts.
pub const BROKEN: &str = "broken";
/// With this value a program exits with code 1 after two seconds, without having served.
pub const CRASHING: &str = "crashing-2";

/// Prints `$PASSWORD`, and does with it what [`Program::choose`] says.
const SCRIPT: &str = r#"
echo "$PASSWORD"
seconds=${PASSWORD##*-}
serve() { busybox httpd -p 8080; }
pause() { sleep "$1" & wait $!; }
trap 'exit 0' TERM
case $PASSWORD in
    broken) ;;
    crashing-*) pause "$seconds"; exit 1 ;;
    exiting-*) pause "$seconds"; exit 0 ;;
    serving-*) serve; pause "$seconds"; exit 1 ;;
    starting-*) pause "$seconds"; serve ;;
    ending-*) trap 'sleep "$seconds"; exit 0' TERM; serve ;;
    *) serve ;;
esac
pause 86400
"#;

/// The image that the node tests build.
pub const BUSYBOX: &str = "localhost/busybox:test";

/// What one run of a container does. Times count from its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Program {
    /// When it begins to pass a probe, if ever.
    pub serves_after: Option<Duration>,
    /// When it exits, and with which code.
    pub exit: Option<(Duration, i32)>,
    /// How long it takes to end once it is told to.
    pub ending: Duration,
}

impl Program {
    /// The first of these values that a container reads decides. With any other, it serves at once.
    ///
    /// | Value | The program |
    /// |---|---|
    /// | `broken` | Runs, and never serves |
    /// | `crashing-N` | Exits with 1 after N seconds, without having served |
    /// | `exiting-N` | The same, with 0 |
    /// | `serving-N` | Serves for N seconds, and then exits with 1 |
    /// | `starting-N` | Serves after N seconds |
    /// | `ending-N` | Serves, and takes N seconds to end |
    pub fn choose<'a>(mut values: impl Iterator<Item = &'a String>) -> Self {
        let good = Self { serves_after: Some(Duration::ZERO), ..Self::default() };
        let chosen = values.find_map(|value| {
            if value == BROKEN {
                return Some(Self::default());
            }
            let (word, seconds) = value.split_once('-')?;
            let time = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
            match word {
                "crashing" => Some(Self { exit: Some((time, 1)), ..Self::default() }),
                "exiting" => Some(Self { exit: Some((time, 0)), ..Self::default() }),
                "serving" => Some(Self { exit: Some((time, 1)), ..good }),
                "starting" => Some(Self { serves_after: Some(time), ..good }),
                "ending" => Some(Self { ending: time, ..good }),
                _ => None,
            }
        });
        chosen.unwrap_or(good)
    }
}

/// How a pod runs the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Probed,
    /// Ready for as long as it runs.
    Unprobed,
    /// A native sidecar with a probe, beside a container that reads nothing.
    ProbedSidecar,
    UnprobedSidecar,
}

impl Shape {
    pub const ALL: [Self; 4] = [Self::Probed, Self::Unprobed, Self::ProbedSidecar, Self::UnprobedSidecar];

    /// A pod spec, for either kubelet, whose container `app` runs the program on the key `PASSWORD` of a Secret.
    pub fn pod_spec(self, secret: &str) -> Value {
        let container = |name| json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", SCRIPT]});
        let password = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": secret, "key": "PASSWORD"}}});
        let mut app = container("app").with(json!({"env": [password]}));
        if matches!(self, Self::Probed | Self::ProbedSidecar) {
            app["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30});
        }
        let containers = match self {
            Self::Probed | Self::Unprobed => json!({"containers": [app]}),
            Self::ProbedSidecar | Self::UnprobedSidecar => {
                let main = container("main").with(json!({"env": [{"name": "PASSWORD", "value": BROKEN}]}));
                json!({"initContainers": [app.with(json!({"restartPolicy": "Always"}))], "containers": [main]})
            }
        };
        containers.with(json!({"terminationGracePeriodSeconds": 60}))
    }

    /// Gives a workload's pods this shape.
    pub fn of(self, workload: Value, secret: &str) -> Value {
        workload.with(json!({"spec": {"template": {"spec": self.pod_spec(secret)}}}))
    }
}
