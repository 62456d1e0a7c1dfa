//! From a decision's write to a request for the API server.

use super::messages::{Operation, WriteRequest};
use crate::{
    decide::{Facts, Restart},
    model::SourceRef,
    plan::RestartMethod,
};

pub(super) fn request(facts: &Facts<'_>, write: Restart) -> Option<WriteRequest> {
    let (target, member) = (facts.target, facts.members.first()?);
    let (operation, cause) = match write {
        Restart::Evict { workload, pod } | Restart::Unblock { workload, pod } => {
            (Operation::Evict { namespace: workload.namespace.clone(), pod }, None)
        }
        Restart::Stamp { stamp, causes } => {
            let namespace = &member.object.key.namespace;
            let operation = match facts.method.ok()? {
                RestartMethod::Patch(site) => {
                    let patch = site.patch(&target.uid, &target.seen.version.to_string(), &stamp);
                    Operation::Patch { patch, disown: site.must_disown() }
                }
                RestartMethod::Variable(template) => Operation::SetVariable { template: template.clone(), stamp },
                RestartMethod::RunJob => Operation::RunJob { stamp },
                RestartMethod::RecreateJob => Operation::RecreateJob { stamp },
                RestartMethod::Webhook => {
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
                RestartMethod::Evict | RestartMethod::Notify => return None,
            };
            (operation, causes.first().map(|cause| cause.within(namespace)))
        }
    };
    Some(WriteRequest { target: facts.key.clone(), uid: target.uid.clone(), cause, operation })
}
