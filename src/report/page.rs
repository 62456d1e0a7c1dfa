//! The ReloadReport: what the controller says of one namespace. A large namespace takes several pages.

use std::{cmp::Reverse, collections::BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::{row::ReportRow, view::TargetView};
use crate::{
    config::{policy::Policies, settings::SettingsText},
    engine::{Engine, Summary},
    index::WatchRole,
    model::{GroupKind, State},
    plan::{Cluster, climb},
};

/// A third of what etcd takes by default.
const MAX_BYTES: usize = 512 * 1024;
/// The pages double when their rows take more than this on average, which leaves room for an uneven spread.
const FULL_PAGE: usize = 128 * 1024;
const MAX_PAGES: usize = 256;
pub const MAX_STALE_PODS: usize = 100;

pub fn report_kind() -> GroupKind {
    GroupKind::new("operator-reloader.io", "ReloadReport")
}

/// The number of the page that holds the targets of this name, so that a command need not read the others.
pub fn page_of(target_name: &str, pages: usize) -> usize {
    let hash = Sha1::digest(target_name);
    usize::from(u16::from_be_bytes([hash[0], hash[1]])) % pages.max(1)
}

/// One page, which is the object's `status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReloadReport {
    /// The totals of the whole namespace. Only the first page has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Totals>,
    /// One row for each workload or owner, the worst first.
    pub targets: Vec<ReportRow>,
    /// How many targets did not fit.
    pub omitted: usize,
    /// How many pages the namespace has, if it has more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pages: Option<usize>,
    /// The controller's. The releases that gave none do not obey `hold`, `resume` and `accept`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// With these three, the commands resolve the namespace as the controller does.
    pub settings: SettingsText,
    pub mappings: Vec<Value>,
    #[serde(skip_serializing_if = "Policies::is_empty")]
    pub policies: Policies,
    /// The kinds that matter in this namespace, and that the controller may not list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<RefusedKind>,
    /// What every reader should be told, such as that another controller acts here too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedKind {
    #[serde(flatten)]
    pub kind: GroupKind,
    pub message: String,
}

/// The columns of `kubectl get`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Totals {
    targets: usize,
    current: usize,
    stale_pods: usize,
    /// The target that most needs attention, with its state.
    worst: String,
}

impl ReloadReport {
    /// The pages of a namespace's report, or none if there is nothing to say. `summaries` are those of the targets
    /// with a workload there, and `pages_before` is how many pages are stored.
    pub fn pages_of(
        engine: &Engine,
        namespace: &str,
        summaries: &[Summary<'_>],
        settings: &SettingsText,
        warnings: Vec<String>,
        pages_before: usize,
    ) -> Vec<Self> {
        let cluster = engine.cluster();
        let (present, named_as_owners) = kinds_in(&cluster, namespace);
        let refused = refused(&cluster, namespace, &named_as_owners);
        // An owner that the controller may not read could carry an opt-in, so that is reported even without a target.
        if summaries.is_empty() && !refused.iter().any(|refused| named_as_owners.contains(&refused.kind)) {
            return Vec::new();
        }
        let mut catalog = cluster.catalog.clone();
        catalog.retain(|mapping| present.contains(mapping.kind()) || named_as_owners.contains(mapping.kind()));
        let blank = Self {
            version: Some(env!("CARGO_PKG_VERSION").into()),
            settings: settings.clone(),
            mappings: catalog.custom_documents(),
            policies: cluster.policies.within(namespace),
            refused,
            warnings,
            ..Self::default()
        };
        blank.paged(summaries.iter().map(|summary| ReportRow::new(engine, namespace, summary)).collect(), pages_before)
    }

    pub fn page_count(&self) -> usize {
        self.pages.unwrap_or(1)
    }

    /// Spreads the rows over copies of this page.
    fn paged(mut self, mut rows: Vec<ReportRow>, pages_before: usize) -> Vec<Self> {
        rows.sort_by_key(|row| Reverse(row.view.state));
        let totals = Totals::of(&rows);
        for row in &mut rows {
            let TargetView { stale_pods, stale_because, .. } = &mut row.view;
            stale_pods.truncate(MAX_STALE_PODS);
            stale_because.retain(|pod, _| stale_pods.contains(pod));
        }
        if size(&self) > MAX_BYTES / 2 {
            self.mappings.clear();
            self.policies.rules.clear();
        }
        let sizes: Vec<usize> = rows.iter().map(|row| size(row) + ",".len()).collect();
        let count = page_count(sizes.iter().sum(), pages_before);
        self.pages = (count > 1).then_some(count);
        let mut room = vec![MAX_BYTES.saturating_sub(size(&self) + size(&totals)); count];
        let mut pages = vec![self; count];
        pages[0].summary = Some(totals);
        for (row, size) in rows.into_iter().zip(sizes) {
            let number = page_of(&row.view.name, count);
            if size <= room[number] {
                room[number] -= size;
                pages[number].targets.push(row);
            } else {
                pages[number].omitted += 1;
            }
        }
        pages
    }
}

impl Totals {
    /// The worst row must come first.
    fn of(rows: &[ReportRow]) -> Self {
        let behind = rows.first().map(|row| &row.view).filter(|view| view.state != State::Current);
        Self {
            targets: rows.len(),
            current: rows.iter().filter(|row| row.view.state == State::Current).count(),
            stale_pods: rows.iter().map(|row| row.view.stale_pods.len()).sum(),
            worst: behind
                .map(|view| format!("{} {} ({})", view.object().short(), view.state, view.reason))
                .unwrap_or_default(),
        }
    }
}

/// Rows grow during a reload and shrink after it. So that they do not change pages each time, the count falls only
/// when it is far too high.
fn page_count(bytes: usize, before: usize) -> usize {
    let needed = bytes.div_ceil(FULL_PAGE).next_power_of_two().min(MAX_PAGES);
    let is_fitting = before.is_power_of_two() && (needed..=needed * 4).contains(&before) && bytes > FULL_PAGE / 4;
    if is_fitting { before } else { needed }
}

/// The kinds of the namespace's objects, and the kinds that those name as owners.
fn kinds_in(cluster: &Cluster<'_>, namespace: &str) -> (BTreeSet<GroupKind>, BTreeSet<GroupKind>) {
    let (mut present, mut named_as_owners) = (BTreeSet::new(), BTreeSet::new());
    for object in cluster.index.objects_in(namespace) {
        present.insert(object.key.kind.clone());
        named_as_owners.extend(climb(cluster, object).kinds);
    }
    (present, named_as_owners)
}

/// The kinds of owner that only other tenants use stay out.
fn refused(cluster: &Cluster<'_>, namespace: &str, named_as_owners: &BTreeSet<GroupKind>) -> Vec<RefusedKind> {
    let mut refused = Vec::new();
    for (id, role, health) in cluster.index.watches() {
        let is_here = id.namespace.as_deref().is_none_or(|its| its == namespace);
        let matters = role.is_workload() || *role == WatchRole::Namespaces || named_as_owners.contains(&id.kind);
        if let Some(failure) = health.failure.as_ref().filter(|failure| failure.forbidden && is_here && matters) {
            refused.push(RefusedKind { kind: id.kind.clone(), message: failure.message.clone() });
        }
    }
    refused
}

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{ObjectKey, Reason, Status},
        plan::TargetKey,
    };

    fn row(name: &str, reason: Reason, stale_pods: usize) -> ReportRow {
        let object = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", name);
        let target = TargetKey { object: object.clone(), path: "spec.template.metadata.annotations".into() };
        let stale_pods = (0..stale_pods).map(|pod| format!("{name}-{pod}")).collect();
        let view = TargetView { stale_pods, ..TargetView::new(&target, &[&object], Status::new(reason, "")) };
        ReportRow {
            view,
            sources: BTreeSet::new(),
            skipped: BTreeSet::new(),
            rotations: [].into(),
            basis: String::new(),
            shared_basis: None,
            annotation_basis: BTreeSet::new(),
        }
    }

    #[test]
    fn a_huge_namespace_loses_no_target_and_the_first_page_has_its_totals() {
        let mut rows: Vec<ReportRow> = (0..5000).map(|at| row(&format!("app-{at}"), Reason::Hold, 20)).collect();
        rows.push(row("last", Reason::StalePods, 3000));
        let pages = ReloadReport::default().paged(rows, 1);
        assert!(pages.iter().all(|page| size(page) <= MAX_BYTES && page.page_count() == pages.len()));
        assert_eq!(pages.iter().map(|page| page.targets.len()).sum::<usize>(), 5001);
        assert_eq!(pages[page_of("last", pages.len())].targets[0].view.stale_pods.len(), MAX_STALE_PODS);
        let worst = "Deployment/last Stalled (StalePods)".into();
        assert_eq!(pages[0].summary, Some(Totals { targets: 5001, current: 0, stale_pods: 103_000, worst }));
    }

    #[test]
    fn the_pages_do_not_come_and_go_with_each_reload() {
        for (kib, before, expected) in [(0, 0, 1), (129, 1, 2), (100, 2, 2), (10, 2, 1), (600, 16, 16), (600, 64, 8)] {
            assert_eq!(page_count(kib * 1024, before), expected, "{kib} KiB on {before} pages");
        }
    }
}
