//! From a decision's write to an order for the API server.

use super::messages::{Operation, Order};
use crate::{
    decide::{Facts, Restart},
    model::SourceRef,
    resolve::Means,
};

pub(super) fn request(facts: &Facts<'_>, write: Restart) -> Option<Order> {
    let (target, member) = (facts.target, facts.members.first()?);
    let (operation, cause) = match write {
        Restart::Evict { workload, pod } => (Operation::Evict { namespace: workload.namespace.clone(), pod }, None),
        Restart::Stamp { stamp, causes } => {
            let namespace = &member.object.key.namespace;
            let operation = match facts.means.ok()? {
                Means::Patch(slot) => {
                    let patch = slot.patch(&target.uid, &target.seen.version.to_string(), &stamp);
                    Operation::Patch { patch, disown: slot.must_disown() }
                }
                Means::Variable(template) => Operation::SetVariable { template: template.clone(), stamp },
                Means::RunJob => Operation::RunJob { stamp },
                Means::RecreateJob => Operation::RecreateJob { stamp },
                Means::Webhook => {
                    let version = |cause: &SourceRef| {
                        facts.members.iter().find_map(|member| Some(member.content(cause)?.changed))
                    };
                    Operation::Announce {
                        changes: causes
                            .iter()
                            .map(|cause| (cause.within(namespace), version(cause).unwrap_or(0)))
                            .collect(),
                    }
                }
                Means::Evict | Means::Notify => return None,
            };
            (operation, causes.first().map(|cause| cause.within(namespace)))
        }
    };
    Some(Order { target: facts.key.clone(), uid: target.uid.clone(), cause, operation })
}
