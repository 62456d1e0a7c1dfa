//! A ReloadReport that a release wrote opens whole, and still holds for the objects that it was written beside.

use std::sync::Arc;

use jiff::Timestamp;
use operator_reloader::{
    api::{Medium, StoredPage},
    config::{mapping::Catalog, settings::Settings},
    index::WatchEvent,
    model::Reason,
    plan::cache::{Resolver, WatchChange},
    report::{Confirmation, ReportChecker},
};
use serde_json::{Value, json};

/// Never edit it: clusters hold reports like it.
const FIXTURE: &str = include_str!("fixtures/reload-report-v1.json");

fn resolver(settings: Settings, objects: &Value) -> Resolver {
    let (settings, now) = (Arc::new(settings), Timestamp::UNIX_EPOCH);
    let mut resolver = Resolver::new(settings.clone(), Catalog::builtin(), now);
    for change in resolver.take_watch_changes() {
        let WatchChange::Start(id, role) = change else { continue };
        resolver.watched(&id, WatchEvent::Listing, now);
        for object in objects.as_array().unwrap().iter().filter(|object| object["kind"] == *id.kind.kind) {
            let item = role.read(&id.kind, object.to_string().as_bytes(), &settings.keys, now).unwrap();
            resolver.watched(&id, WatchEvent::Applied(item), now);
        }
        resolver.watched(&id, WatchEvent::Listed, now);
    }
    resolver.resolve_outdated(now);
    resolver
}

#[test]
fn a_released_report_opens_and_is_confirmed_until_a_source_changes() {
    let mut fixture: Value = FIXTURE.parse().unwrap();
    let page = StoredPage::read(Medium::Resource, fixture["report"].to_string().as_bytes()).unwrap().unwrap();
    let report = page.report.unwrap();
    assert_eq!((page.id.writer.to_string(), page.id.number), ("shop-state/shop".into(), 0));
    assert_eq!(json!(report), fixture["report"]["status"]);

    let check = |objects: &Value| {
        let settings = report.settings.parse().unwrap();
        let checker = ReportChecker {
            resolver: &resolver(settings.clone(), objects),
            scope: &settings.scope,
            refused: Vec::new(),
            shared: &[].into(),
        };
        let targets = checker.check(&"shop".into(), &[&report]);
        targets.into_iter().map(|target| (target.view.reason, target.confirmation)).collect::<Vec<_>>()
    };
    // It does not say which annotations it was decided on, so it cannot vouch for the target that it calls current.
    let awaited = (Reason::Unconfirmed, Confirmation::Awaited);
    assert_eq!(check(&fixture["objects"]), [(Reason::Delay, Confirmation::Confirmed), awaited.clone()]);
    for object in fixture["objects"].as_array_mut().unwrap() {
        object["metadata"]["resourceVersion"] = "999999".into();
    }
    assert_eq!(check(&fixture["objects"]), [awaited.clone(), awaited]);
}
