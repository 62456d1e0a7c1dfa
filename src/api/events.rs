//! Events. Each is created on its own: kube's recorder merges repeats and keeps the first one's text.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kube::api::{ListParams, PostParams};
use serde_json::{Value, json};

use super::{Api, Detail, Error, discovery::collection, encode, error::Tolerate, list::Listing, metadata_only};
use crate::{
    decide::MilestoneKind,
    engine::{EventKind, Notice},
    index::MANAGER,
    model::{GroupKind, ObjectKey},
    report::StartEvent,
};

/// The reason of the Event that the `restart` command leaves. Its reporting instance is the user.
const RESTARTED: &str = "Restarted";
const LONGEST_NOTE: usize = 1024;

/// Events are served by two APIs, and a role grants either: a namespace's admin can give only the core one.
static CORE_WORKED: AtomicBool = AtomicBool::new(false);

/// The same Event, with the core API's names for its fields.
fn in_core(mut event: Value) -> Value {
    event["apiVersion"] = "v1".into();
    for (name, core) in
        [("reportingController", "reportingComponent"), ("note", "message"), ("regarding", "involvedObject")]
    {
        event[core] = event.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default();
    }
    event
}

/// Reads an Event of the core API.
fn start_event(event: &Value) -> Option<StartEvent> {
    let about = |field: &str| event["involvedObject"][field].as_str().unwrap_or_default();
    let kind = GroupKind::of(about("apiVersion"), about("kind"));
    let user = (event["reason"] == RESTARTED).then(|| event["reportingInstance"].as_str().unwrap_or_default().into());
    Some(StartEvent {
        object: ObjectKey::new(&kind, about("namespace"), about("name")),
        time: event["eventTime"].as_str()?.parse().ok()?,
        user,
        note: event["message"].as_str()?.into(),
    })
}

struct Event<'a> {
    object: &'a ObjectKey,
    uid: &'a str,
    action: &'a str,
    reason: &'a str,
    is_warning: bool,
    note: String,
}

impl Api {
    /// Records the notice as an Event. A repeat with the same `suffix` adds nothing.
    pub async fn record(&self, notice: &Notice, identity: &str, suffix: u64) -> Result<(), Error> {
        let event = Event {
            object: &notice.object,
            uid: &notice.uid,
            action: "Reload",
            reason: notice.kind.name(),
            is_warning: notice.is_warning(),
            note: format!("{}: {}", notice.status.reason, notice.status.message),
        };
        self.create_event(&event, identity, suffix).await
    }

    /// Records that a person has run `restart`.
    pub async fn record_restart(&self, object: &ObjectKey, uid: &str, user: &str, note: &str) -> Result<(), Error> {
        let event = Event { object, uid, action: "Restart", reason: RESTARTED, is_warning: false, note: note.into() };
        self.create_event(&event, user, fastrand::u64(..)).await
    }

    /// The starts of reloads and of restarts by hand, in one namespace or in all when it is empty.
    pub async fn start_events(&self, namespace: &str) -> Result<Vec<StartEvent>, Error> {
        let with_reason = async |reason: &str| {
            let params = ListParams::default().fields(&format!("reportingComponent={MANAGER},reason={reason}"));
            let mut events = Vec::new();
            let read = |json: &[u8]| serde_json::from_slice(json).map(|event| events.extend(start_event(&event)));
            Listing::new(self, collection("v1", namespace, "events"), params, Detail::Whole).each(read).await?;
            Ok::<_, Error>(events)
        };
        let (reloads, by_hand) =
            tokio::try_join!(with_reason(EventKind::Milestone(MilestoneKind::Started).name()), with_reason(RESTARTED))?;
        Ok(reloads.into_iter().chain(by_hand).collect())
    }

    async fn create_event(&self, event: &Event<'_>, identity: &str, suffix: u64) -> Result<(), Error> {
        let Event { object, uid, action, reason, is_warning, note } = event;
        let Some(resource) = self.known(&object.kind) else { return Ok(()) };
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{}.{:016x}", object.name[..object.name.floor_char_boundary(200)].trim_end_matches(['-', '.']), suffix)},
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "reportingController": MANAGER,
            "reportingInstance": &identity[..identity.floor_char_boundary(128)],
            "action": action,
            "reason": reason,
            "type": if *is_warning { "Warning" } else { "Normal" },
            "note": &note[..note.floor_char_boundary(LONGEST_NOTE)],
            "regarding": {
                "apiVersion": resource.api_version,
                "kind": object.kind.kind,
                "namespace": object.namespace,
                "name": object.name,
                "uid": uid,
            },
        });
        // The API server wants the Events of a cluster-scoped object in `default`.
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let params = PostParams { field_manager: Some(self.actor.field_manager().into()), ..PostParams::default() };
        let create = async |is_core: bool| {
            let event = if is_core { in_core(event.clone()) } else { event.clone() };
            let events = collection(event["apiVersion"].as_str().unwrap_or_default(), namespace, "events");
            self.write(metadata_only(events.create(&params, encode(&event)))).await.unless(&[409])?;
            CORE_WORKED.store(is_core, Relaxed);
            Ok::<_, Error>(())
        };
        let is_core = CORE_WORKED.load(Relaxed);
        match create(is_core).await {
            Err(error) if error.code() == Some(403) => create(!is_core).await,
            other => other,
        }
    }
}
