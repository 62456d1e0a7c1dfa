//! The reloads and restarts of many targets, in order of time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::view::TargetView;
use crate::{
    ledger::ChangedSource,
    model::{GroupKind, ObjectKey},
};

/// One of our Events that says that a target's pods began to be replaced.
pub struct StartEvent {
    pub object: ObjectKey,
    pub time: Timestamp,
    /// Who ran `restart`. `None` for a reload.
    pub user: Option<String>,
    pub note: String,
}

/// A reload, or a restart by hand. The fields are the JSON of `history`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PastRestart {
    pub started: Timestamp,
    pub namespace: String,
    #[serde(flatten)]
    pub kind: GroupKind,
    pub name: String,
    /// How the reload went, `ByHand`, or `Started` where only its Event is left.
    pub result: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<ChangedSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Why, in words.
    pub cause: String,
}

impl PastRestart {
    fn new(started: Timestamp, object: &ObjectKey, result: String, cause: String) -> Self {
        let (namespace, kind, name) = (object.namespace.to_string(), object.kind.clone(), object.name.to_string());
        Self { started, namespace, kind, name, result, pods: None, sources: Vec::new(), user: None, cause }
    }

    pub fn object(&self) -> ObjectKey {
        ObjectKey::new(&self.kind, &self.namespace, &self.name)
    }
}

/// The oldest first. A report keeps only a target's last reloads, so Events stand in for the ones before those.
pub fn timeline<'a>(views: impl Iterator<Item = &'a TargetView>, events: Vec<StartEvent>) -> Vec<PastRestart> {
    let (mut all, mut first_kept) = (Vec::new(), BTreeMap::new());
    for view in views {
        let object = view.object();
        for past in &view.history {
            let first = first_kept.entry(object.clone()).or_insert(past.started);
            *first = past.started.min(*first);
            let restart = PastRestart::new(past.started, &object, format!("{:?}", past.result), past.causes());
            all.push(PastRestart { pods: Some(past.pods), sources: past.sources.to_vec(), ..restart });
        }
    }
    for StartEvent { object, time, user, note } in events {
        if let Some(user) = user {
            let restart = PastRestart::new(time, &object, "ByHand".into(), format!("restarted by {user}"));
            all.push(PastRestart { user: Some(user), ..restart });
        } else if first_kept.get(&object).is_none_or(|first| time < *first) {
            // The note begins with a reason, which says nothing of the cause.
            let cause = note.split_once(": ").map_or(&*note, |(_, cause)| cause);
            all.push(PastRestart::new(time, &object, "Started".into(), cause.into()));
        }
    }
    all.sort_by(|a, b| (a.started, &a.namespace, &a.name).cmp(&(b.started, &b.namespace, &b.name)));
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ledger::PastReload, model::Status, plan::TargetKey};

    #[test]
    fn events_add_only_what_the_report_lacks() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let key = |name| ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", name);
        let history = [30, 20].map(|second| PastReload::new(at(second), [].into_iter())).into();
        let view =
            TargetView { history, ..TargetView::new(&TargetKey::without_path(key("web")), &[], Status::current()) };
        let event = |name, second, user: Option<&str>| StartEvent {
            object: key(name),
            time: at(second),
            user: user.map(Into::into),
            note: "Stamping: Secret/db changed".into(),
        };
        let events = vec![
            event("web", 31, None),
            event("web", 25, Some("ada")),
            event("web", 10, None),
            event("gone", 40, None),
        ];
        let lines: Vec<String> = timeline([&view].into_iter(), events)
            .iter()
            .map(|it| format!("{} {} {} {}", it.started.as_second(), it.name, it.result, it.cause))
            .collect();
        assert_eq!(
            lines,
            [
                "10 web Started Secret/db changed",
                "20 web UnderWay ",
                "25 web ByHand restarted by ada",
                "30 web UnderWay ",
                "40 gone Started Secret/db changed"
            ]
        );
    }
}
