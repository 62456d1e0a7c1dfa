//! The judge of every scenario: which pods were replaced, by UID.

use crate::controller::Controller;
use crate::kubelet::Pod;
use crate::namespace::Namespace;
use crate::wait::eventually;

/// A workload's ready pods at one moment.
#[derive(Clone)]
pub struct Pods {
    namespace: Namespace,
    pub workload: String,
    pub pods: Vec<Pod>,
    /// How many pods the workload had ever had by then.
    ever: usize,
}

impl Pods {
    #[track_caller]
    pub(crate) fn running(namespace: &Namespace, workload: &str, count: usize) -> Self {
        Self::wait(namespace, workload, count, &[])
    }

    #[track_caller]
    fn wait(namespace: &Namespace, workload: &str, count: usize, old: &[Pod]) -> Self {
        let age = if old.is_empty() { "" } else { "new, " };
        eventually(&format!("{}/{workload} to have {count} {age}ready pods", namespace.name), || {
            let history = namespace.history(workload);
            let pods: Vec<_> = history.iter().filter(|pod| !pod.gone).cloned().collect();
            if pods.len() != count || pods.iter().any(|pod| !pod.ready || old.iter().any(|old| old.uid == pod.uid)) {
                return Err(describe(&history));
            }
            Ok(Self { namespace: namespace.clone(), workload: workload.into(), pods, ever: history.len() })
        })
    }

    /// Waits until as many new pods are ready and all of these are gone, however many rollouts that took.
    #[track_caller]
    pub fn gone(&self) -> Self {
        Self::wait(&self.namespace, &self.workload, self.pods.len(), &self.pods)
    }

    /// As [`Self::gone`], and asserts that one pod was created for each.
    #[track_caller]
    pub fn replaced(&self) -> Self {
        let new = self.gone();
        assert_eq!(new.ever - self.ever, self.pods.len(), "pods created in place of {}", self.story());
        new
    }

    /// Asserts that these pods still run and that no other has been created.
    #[track_caller]
    pub fn assert_kept(&self) {
        assert!(self.created_since() == 0 && self.left() == self.pods.len(), "a spare restart of {}", self.story());
    }

    /// Waits for one rollout, and asserts that no second one follows.
    #[track_caller]
    pub fn replaced_once(&self, controller: &Controller) -> Self {
        let new = self.replaced();
        controller.settle();
        new.assert_kept();
        new
    }

    /// Asserts that each pod started with `value` under `SOURCE/KEY`.
    #[track_caller]
    pub fn assert_data(&self, key: &str, value: &str) -> &Self {
        for pod in &self.pods {
            assert_eq!(pod.data.get(key).map(String::as_str), Some(value), "{key} in pod {}", pod.name);
        }
        self
    }

    /// How many of these pods are still there.
    pub fn left(&self) -> usize {
        let now = self.namespace.pods(&self.workload);
        self.pods.iter().filter(|pod| now.iter().any(|live| live.uid == pod.uid)).count()
    }

    pub fn created_since(&self) -> usize {
        self.namespace.history(&self.workload).len() - self.ever
    }

    fn story(&self) -> String {
        format!("{}/{}: {}", self.namespace.name, self.workload, describe(&self.namespace.history(&self.workload)))
    }
}

fn describe(history: &[Pod]) -> String {
    let state = |pod: &Pod| match pod {
        Pod { gone: true, .. } => "gone",
        Pod { ready: true, .. } => "ready",
        Pod { running: true, .. } => "not ready",
        _ => "pending",
    };
    let pods: Vec<_> =
        history.iter().rev().take(12).rev().map(|pod| format!("{} ({})", pod.name, state(pod))).collect();
    format!("it has had {} pods: {}", history.len(), pods.join(", "))
}
