//! From a decision's write to an order for the API server, and back from its answer.

use std::time::Duration;

use super::{Engine, Operation, Order, Refusal};
use crate::{
    decide::{self, Attempt, Facts, Write},
    model::{Moment, SourceRef, back_off, later},
    resolve::{Means, TargetKey},
};

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// Conflicts are retried this often before they count as a failure.
const QUIET_CONFLICTS: u32 = 4;

pub(super) fn order(facts: &Facts<'_>, write: Write) -> Option<Order> {
    let (target, member) = (facts.target, facts.members.first()?);
    let (operation, cause) = match write {
        Write::Evict { workload, pod } => (Operation::Evict { namespace: workload.namespace, pod }, None),
        Write::Stamp { stamp, causes } => {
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
                        member.sources.iter().find_map(|(candidate, reading)| match reading {
                            decide::Reading::Present(content) if candidate.source == *cause => {
                                Some(content.changed.version)
                            }
                            _ => None,
                        })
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

impl Engine {
    pub(super) fn write_answered(&mut self, key: &TargetKey, result: Result<u64, Refusal>) {
        let Some(target) = self.targets.get_mut(key).filter(|target| target.attempt == Attempt::InFlight) else {
            return;
        };
        target.attempt = match result {
            Ok(version) => {
                (target.failures, target.conflicts) = (0, 0);
                Attempt::Succeeded(Moment { at: self.now, version })
            }
            Err(refusal) => {
                let is_quiet = refusal.outdated && target.conflicts < QUIET_CONFLICTS;
                *(if is_quiet { &mut target.conflicts } else { &mut target.failures }) += 1;
                let wait = back_off(target.failures, LONGEST_WAIT).max(refusal.retry_after);
                let wait = wait.mul_f64(1.0 + self.random.f64() / 4.0);
                Attempt::Failed { at: self.now, retry: later(self.now, wait), error: refusal.message }
            }
        };
        self.undecided.insert(key.clone());
    }
}
