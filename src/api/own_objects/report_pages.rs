//! The stored pages of the reports.

use std::{collections::BTreeMap, fmt, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    api::{DeleteParams, ListParams, ObjectMeta},
    core::Request,
};
use serde::{Deserialize, Serialize};

use super::OwnObjects;
use crate::{
    api::{
        Api, Detail, Error, decode, discovery::collection, encode, error::Tolerate, list::Listing, metadata_only,
        post_params,
    },
    index::{Headed, MANAGER, Metadata},
    model::Labels,
    report::{ReloadReport, report_kind},
};

const API_VERSION: &str = "operator-reloader.io/v1";
/// On a ConfigMap: the namespace that it reports on.
const ABOUT: &str = "operator-reloader.io/namespace";
const FILE: &str = "report.json";

/// Names one controller, with all its replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Installation {
    pub namespace: String,
    pub instance: String,
}

/// Where a page is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Medium {
    /// A ReloadReport in the namespace that it is about.
    Resource,
    /// A ConfigMap in the controller's namespace, for want of the CRD or of the right to it.
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageId {
    pub namespace: Arc<str>,
    pub writer: Installation,
    pub medium: Medium,
    pub number: usize,
}

pub struct StoredPage {
    pub id: PageId,
    pub metadata: Metadata,
    /// `None` where only the metadata was asked for, or someone has made it unreadable.
    pub report: Option<ReloadReport>,
}

/// Which pages to list.
#[derive(Clone, Copy)]
pub enum PageSelector<'a> {
    /// Every controller's, in one namespace or in all.
    Resources(Option<&'a str>),
    /// One controller's, about one namespace or about all.
    ConfigMaps(&'a Installation, Option<&'a str>),
    One(&'a PageId),
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.instance)
    }
}

impl PageId {
    /// Two installations can share an instance name or a namespace, but not both. Neither name holds a dot.
    fn name(&self) -> String {
        let Installation { namespace: home, instance } = &self.writer;
        match (self.medium, self.number) {
            (Medium::Resource, 0) if instance == home => instance.clone(),
            (Medium::Resource, 0) => format!("{instance}.{home}"),
            (Medium::Resource, number) => format!("{instance}.{home}.{number}"),
            (Medium::ConfigMap, number) => format!("{instance}-report.{}.{number}", self.namespace),
        }
    }

    /// `None` for a name that no controller gives.
    fn of(medium: Medium, metadata: &Metadata) -> Option<Self> {
        let parts: Vec<&str> = metadata.name.split('.').collect();
        let (instance, home, namespace, number) = match (medium, &parts[..]) {
            (Medium::Resource, &[both]) => (both, both, &*metadata.namespace, "0"),
            (Medium::Resource, &[instance, home]) => (instance, home, &*metadata.namespace, "0"),
            (Medium::Resource, &[instance, home, number]) => (instance, home, &*metadata.namespace, number),
            (Medium::ConfigMap, &[first, about, number]) => {
                (first.strip_suffix("-report")?, &*metadata.namespace, about, number)
            }
            _ => return None,
        };
        let writer = Installation { namespace: home.into(), instance: instance.into() };
        let id = Self { namespace: namespace.into(), writer, medium, number: number.parse().ok()? };
        (id.name() == metadata.name).then_some(id)
    }

    fn collection(&self) -> Request {
        match self.medium {
            Medium::Resource => collection(API_VERSION, &self.namespace, "reloadreports"),
            Medium::ConfigMap => collection("v1", &self.writer.namespace, "configmaps"),
        }
    }
}

impl StoredPage {
    /// `None` for an object that no controller wrote.
    pub fn read(medium: Medium, json: &[u8]) -> serde_json::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Body {
            status: Option<ReloadReport>,
            data: Option<BTreeMap<String, String>>,
        }
        let metadata = serde_json::from_slice::<Headed>(json)?.metadata;
        let report = serde_json::from_slice::<Body>(json).ok().and_then(|body| match medium {
            Medium::Resource => body.status,
            Medium::ConfigMap => serde_json::from_str(body.data?.get(FILE)?).ok(),
        });
        Ok(PageId::of(medium, &metadata).map(|id| Self { id, metadata, report }))
    }
}

impl Api {
    /// `None` where the CRD is not installed.
    pub async fn report_pages(
        &self,
        pages: PageSelector<'_>,
        detail: Detail,
    ) -> Result<Option<Vec<StoredPage>>, Error> {
        let all = ListParams::default();
        let (medium, request, params) = match pages {
            PageSelector::Resources(namespace) => {
                (Medium::Resource, collection(API_VERSION, namespace.unwrap_or_default(), "reloadreports"), all)
            }
            PageSelector::ConfigMaps(Installation { namespace, instance }, about) => {
                let (name, of, component) = (Labels::NAME, Labels::INSTANCE, Labels::COMPONENT);
                let about = about.map(|about| format!(",{ABOUT}={about}")).unwrap_or_default();
                let selector = format!("{name}={MANAGER},{of}={instance},{component}=report{about}");
                (Medium::ConfigMap, collection("v1", namespace, "configmaps"), all.labels(&selector))
            }
            // A list, so that readers need no second verb.
            PageSelector::One(id) => (id.medium, id.collection(), all.fields(&format!("metadata.name={}", id.name()))),
        };
        let mut found = Vec::new();
        let read = |json: &[u8]| StoredPage::read(medium, json).map(|page| found.extend(page));
        Ok(Listing::new(self, request, params, detail).each(read).await.unless(&[404])?.map(|()| found))
    }
}

impl OwnObjects {
    pub fn installation(&self) -> Installation {
        Installation { namespace: self.namespace.clone(), instance: self.instance.clone() }
    }

    /// Replaces the stored `version`, or creates the page. Gives the new version.
    pub async fn put_page(&self, id: &PageId, version: Option<u64>, report: &ReloadReport) -> Result<u64, Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Resource<'a> {
            api_version: &'a str,
            kind: &'a str,
            metadata: ObjectMeta,
            status: &'a ReloadReport,
        }
        let name = id.name();
        let mut metadata = self.metadata(&name, "report");
        metadata.resource_version = version.map(|version| version.to_string());
        let body = match id.medium {
            Medium::Resource => {
                metadata.namespace = Some(id.namespace.to_string());
                encode(&Resource { api_version: API_VERSION, kind: &report_kind().kind, metadata, status: report })
            }
            Medium::ConfigMap => {
                metadata.labels.get_or_insert_default().insert(ABOUT.into(), id.namespace.to_string());
                let data = BTreeMap::from([(FILE.into(), String::from_utf8_lossy(&encode(report)).into())]);
                encode(&ConfigMap { metadata, data: Some(data), ..ConfigMap::default() })
            }
        };
        let request = match version {
            Some(_) => id.collection().replace(&name, &post_params(), body),
            None => id.collection().create(&post_params(), body),
        };
        Ok(decode::<Headed>(&self.api.write(metadata_only(request)).await?)?.metadata.version())
    }

    pub async fn delete_page(&self, id: &PageId) -> Result<(), Error> {
        self.api.write(id.collection().delete(&id.name(), &DeleteParams::default())).await.unless(&[404]).map(drop)
    }
}
