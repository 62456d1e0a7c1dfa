//! What a resolution reads.

use jiff::Timestamp;

use crate::{
    config::{mapping::Catalog, policy::Policies, settings::Settings},
    index::Index,
};

pub struct Cluster<'a> {
    pub index: &'a Index,
    pub catalog: &'a Catalog,
    pub policies: &'a Policies,
    pub settings: &'a Settings,
    pub now: Timestamp,
}
