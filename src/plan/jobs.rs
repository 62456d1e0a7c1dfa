//! Whether a Job or CronJob that is opted in is also to be run again.

use super::annotations::{Invalid, OptIn};
use crate::{
    config::settings::AnnotationKeys,
    index::{Object, Skip, Workload},
};

const FINISHED: &str = "it has finished, so its opt-in does nothing. \
                        To run it at each change, annotate it with operator-reloader.io/rerun: \"true\"";
const SUSPENDED: &str = "it is suspended, so its opt-in does nothing. \
                         To run it at each change, annotate it with operator-reloader.io/rerun: \"true\"";
const INHERITED: &str = "it only inherited auto from its owner, so it is left to finish";

/// Why a Job or CronJob without the `rerun` annotation is left alone, if it is. An opt-in that does nothing is noted in `invalid`.
pub(super) fn left_alone(
    object: &Object,
    workload: &Workload,
    opt_ins: &[OptIn],
    keys: &AnnotationKeys,
    invalid: &mut Vec<Invalid>,
) -> Option<&'static str> {
    if &*object.key.kind.kind == "Job" && opt_ins.iter().all(|opt_in| is_inherited(object, opt_in, keys)) {
        return Some(INHERITED);
    }
    if workload.is_dormant {
        let why = if workload.skipped == Some(Skip::Suspended) { SUSPENDED } else { FINISHED };
        invalid.push(Invalid { object: object.key.clone(), message: why.into(), foreign: None });
        return Some(why);
    }
    None
}

/// KEDA copies a ScaledJob's annotations to each Job that it starts.
fn is_inherited(job: &Object, opt_in: &OptIn, keys: &AnnotationKeys) -> bool {
    let typed_auto = keys.typed(opt_in.kind).auto;
    let copies = job.copies.as_ref().map(|it| if opt_in.on_template { &it.in_template } else { &it.in_metadata });
    let is_copy = |key: &str| copies.is_some_and(|copies| copies.get(key).is_some());
    // Only a custom resource has an operator. Any other owner merely ties lifetimes together.
    job.owners.iter().any(|owner| owner.controller && owner.kind.group.contains('.'))
        && opt_in.names.is_empty()
        && opt_in.foreign.is_empty()
        && (is_copy(&keys.auto_annotation) || is_copy(typed_auto))
}
