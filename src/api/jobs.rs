//! Running a CronJob once, and recreating a Job. Names derive from the stamp, so a repeat runs nothing twice.
//!
//! A Job keeps its name, so it must go before its successor can come. A suspended copy holds its spec in between, and
//! whoever finds that copy can finish the swap.

use kube::{
    api::{DeleteParams, GetParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    Api, Error, decode,
    discovery::{collection, is_path_safe},
    encode,
    error::Tolerate,
    writes::post_params,
};
use crate::{annotation::REPLACES, model::ObjectKey};

/// On the pod template of a recreated Job.
const RECREATED: &str = "operator-reloader.io/recreated";
/// The Job controller's own labels, which tie a Job to its UID and name.
const GENERATED_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

fn jobs(namespace: &str) -> Request {
    collection("batch/v1", namespace, "jobs")
}

/// Within 63 characters, as a Job's name becomes a label.
fn derived_name(name: &str, stamp: &Value) -> String {
    let stem: String = name.chars().take(52).collect();
    let suffix: String = stamp.as_str().unwrap_or_default().chars().take(10).collect();
    format!("{}-{suffix}", stem.trim_end_matches(['-', '.']))
}

/// What a user would have submitted to get this Job, under another name.
fn manifest(job: &Value, name: &str) -> Value {
    let metadata = &job["metadata"];
    let mut job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": metadata["ownerReferences"]},
        "spec": job["spec"],
    });
    if job["spec"]["manualSelector"] != true {
        job["spec"]["selector"] = Value::Null;
        for pointer in ["/metadata/labels", "/spec/template/metadata/labels"] {
            if let Some(labels) = job.pointer_mut(pointer).and_then(Value::as_object_mut) {
                labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
            }
        }
    }
    job
}

impl Api {
    async fn get(&self, objects: &Request, name: &str) -> Result<Option<Value>, Error> {
        self.read(objects.get(name, &GetParams::default())).await.unless(&[404])?.map(|body| decode(&body)).transpose()
    }

    async fn delete_job(&self, namespace: &str, name: &str, uid: &str) -> Result<(), Error> {
        let params =
            DeleteParams::background().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
        self.write(jobs(namespace).delete(name, &params)).await.unless(&[404, 409]).map(drop)
    }

    async fn create_job(&self, namespace: &str, job: &Value) -> Result<(), Error> {
        self.write(jobs(namespace).create(&post_params(), encode(job))).await.unless(&[409]).map(drop)
    }

    pub(super) async fn run_job(&self, key: &ObjectKey, stamp: &Value) -> Result<(), Error> {
        let Some(cron_job) = self.get(&self.collection_of(key)?, &key.name).await? else { return Ok(()) };
        let mut job = manifest(&cron_job["spec"]["jobTemplate"], &derived_name(&key.name, stamp));
        job["metadata"]["annotations"]["cronjob.kubernetes.io/instantiate"] = "manual".into();
        job["metadata"]["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": key.name, "uid": cron_job["metadata"]["uid"], "controller": true}]);
        self.create_job(&key.namespace, &job).await
    }

    pub(super) async fn recreate_job(&self, key: &ObjectKey, uid: &str, stamp: &Value) -> Result<(), Error> {
        let copy_name = derived_name(&key.name, stamp);
        let is_due = |job: &Value| {
            job["metadata"]["uid"] == uid && job["spec"]["template"]["metadata"]["annotations"][RECREATED] != *stamp
        };
        if let Some(job) = self.get(&jobs(&key.namespace), &key.name).await?.filter(is_due) {
            let mut copy = manifest(&job, &copy_name);
            copy["metadata"]["annotations"][REPLACES] = format!("{}/{uid}", key.name).into();
            copy["spec"]["template"]["metadata"]["annotations"][RECREATED] = stamp.clone();
            copy["spec"]["suspend"] = true.into();
            self.create_job(&key.namespace, &copy).await?;
        }
        self.finish_job(&key.namespace, &copy_name).await
    }

    pub async fn finish_job(&self, namespace: &str, copy_name: &str) -> Result<(), Error> {
        let Some(copy) = self.get(&jobs(namespace), copy_name).await? else { return Ok(()) };
        let replaces = copy["metadata"]["annotations"][REPLACES].as_str().and_then(|text| text.split_once('/'));
        let Some((name, uid)) = replaces.filter(|(name, _)| is_path_safe(name) && copy["spec"]["suspend"] == true)
        else {
            return Ok(());
        };
        self.delete_job(namespace, name, uid).await?;
        let mut job = manifest(&copy, name);
        job["spec"]["suspend"] = false.into();
        job["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(REPLACES));
        self.create_job(namespace, &job).await?;
        if self.get(&jobs(namespace), name).await?.is_some_and(|job| job["metadata"]["uid"] == uid) {
            return Err(Error::status(409, &format!("Job {name} is still being deleted; check its finalizers"), None));
        }
        self.delete_job(namespace, copy_name, copy["metadata"]["uid"].as_str().unwrap_or_default()).await
    }
}
