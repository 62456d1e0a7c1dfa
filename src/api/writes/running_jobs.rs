//! Which Jobs of a CronJob are running. Its own status lacks those that it did not start on schedule, and no selector
//! finds them, so the namespace's Jobs are listed. The CronJobs that one change reaches share that list.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    api::{Api, Detail, Error, decode, discovery::collection, list::Listing, lock},
    index::template::each,
};

/// Only a Job that a person starts in this time can be missed, and Kubernetes exempts those from `concurrencyPolicy`.
const SHARED_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize)]
pub(super) struct RunningJob {
    pub name: String,
    pub uid: String,
}

/// By the UID of their owner.
type RunningJobs = HashMap<String, Vec<RunningJob>>;

/// The latest list of each namespace.
#[derive(Default)]
pub struct JobLists(Mutex<HashMap<String, JobList>>);

struct JobList {
    asked: Instant,
    jobs: Arc<OnceCell<RunningJobs>>,
    /// The UIDs of the CronJobs for which we have since started a Job.
    outdated_for: BTreeSet<String>,
}

impl JobLists {
    fn list_for(&self, namespace: &str, cron_job: &str) -> Arc<OnceCell<RunningJobs>> {
        let mut lists = lock(&self.0);
        lists.retain(|_, list| list.asked.elapsed() < SHARED_FOR);
        if let Some(list) = lists.get(namespace)
            && !list.outdated_for.contains(cron_job)
        {
            return list.jobs.clone();
        }
        let jobs = Arc::new(OnceCell::new());
        lists.insert(namespace.into(), JobList { asked: Instant::now(), jobs: jobs.clone(), outdated_for: [].into() });
        jobs
    }

    /// Call this once a Job may have been created for the CronJob with this UID.
    pub fn outdate(&self, namespace: &str, cron_job: &str) {
        if let Some(list) = lock(&self.0).get_mut(namespace) {
            list.outdated_for.insert(cron_job.into());
        }
    }
}

impl Api {
    pub(super) async fn running_jobs(&self, namespace: &str, cron_job: &Value) -> Result<Vec<RunningJob>, Error> {
        let uid = cron_job["metadata"]["uid"].as_str().unwrap_or_default();
        let list = self.job_lists.list_for(namespace, uid);
        let listed = list.get_or_try_init(|| self.list_running_jobs(namespace)).await?;
        let scheduled = each(&cron_job["status"]["active"]).filter_map(|job| RunningJob::deserialize(job).ok());
        Ok(listed.get(uid).into_iter().flatten().cloned().chain(scheduled).collect())
    }

    async fn list_running_jobs(&self, namespace: &str) -> Result<RunningJobs, Error> {
        let mut listing =
            Listing::new(self, collection("batch/v1", namespace, "jobs"), ListParams::default(), Detail::Whole);
        let mut running = RunningJobs::new();
        while let Some(json) = listing.next().await? {
            let job: Value = decode(json)?;
            if has_ended(&job) {
                continue;
            }
            for owner in each(&job["metadata"]["ownerReferences"]).filter_map(|owner| owner["uid"].as_str()) {
                running.entry(owner.into()).or_default().extend(RunningJob::deserialize(&job["metadata"]));
            }
        }
        Ok(running)
    }
}

fn has_ended(job: &Value) -> bool {
    each(&job["status"]["conditions"]).any(|condition| {
        (condition["type"] == "Complete" || condition["type"] == "Failed") && condition["status"] == "True"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_not_shared_across_namespaces_or_with_a_cron_job_that_has_run_since() {
        let lists = JobLists::default();
        let first = lists.list_for("shop", "report");
        assert!(!Arc::ptr_eq(&first, &lists.list_for("bank", "report")));
        lists.outdate("shop", "report");
        assert!(!Arc::ptr_eq(&first, &lists.list_for("shop", "report")));
    }
}
