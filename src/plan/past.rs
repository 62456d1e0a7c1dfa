//! What was seen of a workload before, and the cluster does not show now.

use std::collections::BTreeMap;

use crate::{
    config::annotation::{Annotations, KeySet},
    index::Use,
    model::{ObjectKey, SourceRef},
};

#[derive(Default)]
pub struct Past<'a> {
    /// What earlier pod templates refer to, while their pods may still run.
    pub uses: BTreeMap<SourceRef, KeySet>,
    /// What its pods use beyond their template, in the order of the sources.
    pub injected: &'a [Use],
    /// The last annotations of its Namespace and owners. They stay in force while those may not be read.
    pub annotations: &'a [(ObjectKey, Annotations)],
}
