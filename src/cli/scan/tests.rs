use std::{collections::BTreeMap, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    copies::copies,
    inventory::{Focus, Inventory, OptInState, Reported, RestartAdvice, ScannedWorkload},
    page::ScanPage,
    rows::rows,
};
use crate::{
    cli::{output::Format, terminal::Palette},
    config::annotation::KeySet,
    evidence::SourceDates,
    index::{Container, Pod, Start, Use},
    model::{GroupKind, ObjectKey, Reason, SourceKey, SourceKind, SourceRef, Status},
    plan::TargetKey,
    report::{Rotation, StaleBecause, TargetView},
};

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + minute * 60).unwrap()
}

/// Its pods were created at these minutes.
fn workload(kind: &str, name: &str, secret: &str, is_read_once: bool, pods: &[i64]) -> ScannedWorkload<'static> {
    let source = SourceRef::new(SourceKind::Secret, secret);
    let used = Use { source, keys: KeySet::all(), required: true, required_keys: KeySet::default(), is_read_once };
    let pod = |(number, minute): (usize, &i64)| Pod {
        name: format!("{name}-{number}").into(),
        created: at(*minute),
        start: Start::Running,
        containers: [Container::new(Some(at(*minute)), 0)].into(),
        ready: true,
        uses: [used.clone()].into(),
        ..Pod::default()
    };
    let key = ObjectKey::new(&GroupKind::new("apps", kind), "shop", name);
    ScannedWorkload { pods: Some(pods.iter().enumerate().map(pod).collect()), ..ScannedWorkload::new(key) }
}

static SOURCES: LazyLock<BTreeMap<SourceKey, SourceDates>> = LazyLock::new(|| {
    let source = |(name, written): (&str, Option<i64>)| {
        let managers = written.map(|minute| [json!({"time": at(minute), "fieldsV1": {"f:data": {"f:key": {}}}})]);
        let json = json!({"metadata": {"creationTimestamp": at(0), "managedFields": managers}}).to_string();
        (SourceRef::new(SourceKind::Secret, name).within(&"shop".into()), SourceDates::read(json.as_bytes()).unwrap())
    };
    [("db", Some(30)), ("tls", Some(20)), ("undated", None)].map(source).into()
});

static HELD: LazyLock<TargetView> = LazyLock::new(|| {
    let key = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "checkout");
    let status = Status::new(Reason::Hold, "Deployment/checkout carries a hold");
    let staleness =
        StaleBecause { sources: vec![SourceRef::new(SourceKind::Secret, "db")], unproven: false, unverified: false };
    let view = TargetView::new(&TargetKey::without_path(key.clone()), &[&key], status);
    TargetView { stale_because: [("checkout-0".into(), staleness)].into(), ..view }
});

fn empty() -> Inventory<'static> {
    Inventory { namespace: Some("shop".into()), ..Inventory::new(&SOURCES, Focus::default()) }
}

fn inventory() -> Inventory<'static> {
    let under = |group, kind, workload| {
        let top = ObjectKey::new(&GroupKind::new(group, kind), "shop", "main");
        ScannedWorkload { annotated: top.clone(), top, ..workload }
    };
    let cluster = |workload| under("operator.victoriametrics.com", "VMCluster", workload);
    let reported = Some(Reported::Confirmed { view: &HELD, answers_for: [].into() });
    let held =
        ScannedWorkload { opt_in: OptInState::Yes, reported, ..workload("Deployment", "checkout", "db", true, &[10]) };
    Inventory {
        workloads: vec![
            held,
            workload("Deployment", "legacy", "undated", true, &[10]),
            workload("Deployment", "replaced", "db", true, &[40, 41]),
            workload("Deployment", "web", "db", true, &[10; 7]),
            under(
                "monitoring.coreos.com",
                "Prometheus",
                workload("StatefulSet", "prometheus-main", "tls", false, &[10, 11, 40]),
            ),
            cluster(workload("StatefulSet", "vmselect-main", "tls", false, &[10])),
            cluster(ScannedWorkload {
                generated: vec![SourceRef::new(SourceKind::Secret, "db")],
                ..workload("StatefulSet", "vmstorage-main", "db", false, &[10])
            }),
        ],
        auto_annotation: "reloader.stakater.com/auto".into(),
        idle: vec!["Pod shop/debug carries reloader.stakater.com/auto, but only a workload can be reloaded".into()],
        unseen: vec!["you may not list ConfigMap in namespace shop".into()],
        ..empty()
    }
}

fn page(inventory: &Inventory<'_>, wide: bool, cluster_flags: Vec<String>) -> String {
    let (copies, palette) = (&copies(inventory), Palette { colour: false, width: None });
    ScanPage { inventory, rows: &rows(inventory, copies), copies, cluster_flags, wide, palette }.render()
}

#[test]
fn text_fits_80_columns() {
    let mut small = inventory();
    small.workloads.drain(4..);
    small.workloads.drain(..2);
    let pages = [
        page(&inventory(), false, Vec::new()),
        page(&inventory(), true, Vec::new()),
        page(&small, true, vec!["--context=prod".into()]),
        page(&empty(), false, Vec::new()),
    ];
    // The first page has a line for each workload, however long.
    assert!(pages[1..].iter().flat_map(|page| page.lines()).all(|line| line.chars().count() <= 80));
    insta::assert_snapshot!(pages.join("\n----\n"));
}

#[test]
fn json() {
    let mut inventory = inventory();
    inventory.workloads.retain(|workload| ["replaced", "prometheus-main"].contains(&&*workload.key.name));
    insta::assert_snapshot!(Format::Json.document(&rows(&inventory, &[])).unwrap());
}

/// The page without its line breaks.
fn sentences(inventory: &Inventory<'_>) -> String {
    page(inventory, false, Vec::new()).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn workloads_behind_one_halt_share_its_paragraph() {
    let halted = |name| ScannedWorkload {
        advice: RestartAdvice::Never("do not restart it: the change is halted".into()),
        ..workload("Deployment", name, "db", true, &[10])
    };
    let page = sentences(&Inventory { workloads: vec![halted("api"), halted("web")], ..empty() });
    assert!(page.contains("Each of Deployment shop/api, Deployment shop/web: do not restart it"), "{page}");
    assert_eq!(page.matches("is halted").count(), 1, "{page}");
}

#[test]
fn a_value_that_was_put_back_leaves_nothing_to_revoke_unless_the_report_lags() {
    let db = SourceRef::new(SourceKind::Secret, "db");
    let web = || ScannedWorkload {
        rotations: [(db.within(&"shop".into()), Rotation { at: at(30), put_back: true })].into(),
        ..workload("Deployment", "web", "db", true, &[10])
    };
    let view = TargetView::new(&TargetKey::without_path(web().key), &[&web().key], Status::current());
    let scan = |reported| {
        let focus = Focus { sources: [db.clone()].into(), ..Focus::default() };
        let workloads = vec![ScannedWorkload { reported: Some(reported), ..web() }];
        sentences(&Inventory { focus, workloads, now: at(31), since: SignedDuration::from_hours(1), ..empty() })
    };
    let page = scan(Reported::Confirmed { view: &view, answers_for: [db.clone()].into() });
    assert!(page.starts_with("unknown Secret shop/db: an earlier value was put back, so there is nothing to revoke"));
    assert!(page.contains("Do not revoke") && !page.contains("--since") && !page.contains("To replace"), "{page}");
    let page = scan(Reported::Lagging([db.clone()].into()));
    assert!(page.starts_with("unknown") && !page.contains("nothing to revoke"), "{page}");
}
