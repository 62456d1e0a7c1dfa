//! When `status --wait` ends, and how. Pure.

use anyhow::{Result, anyhow};

use crate::{
    cli::terminal::printable,
    model::{ObjectKey, Reason, State, listed},
    report::{CheckedTarget, Confirmation, TargetView},
};

/// What one round of a wait has found.
pub struct Round<'a> {
    pub targets: &'a [&'a CheckedTarget],
    /// A target or a change may be missing from `targets`, or nothing would act on the next change.
    pub is_blind: bool,
    pub is_late: bool,
}

/// The end of a wait. `None` while it is worth going on.
pub fn verdict(
    Round { targets, is_blind, is_late }: Round<'_>,
    name_of: impl Fn(&ObjectKey) -> String,
) -> Option<Result<()>> {
    let is_hopeless = |target: &CheckedTarget| match target.confirmation {
        Confirmation::Confirmed => {
            matches!(target.view.state, State::Stalled | State::Reverted)
                || matches!(target.view.reason, Reason::Halted | Reason::Unverified)
                // The pods were stale before any change that the controller saw, and nothing will replace them.
                || target.view.reason == Reason::Notify && target.view.cause.is_empty()
        }
        Confirmation::Unchecked(_) | Confirmation::Unseen => true,
        Confirmation::Awaited => false,
    };
    let mut behind: Vec<&CheckedTarget> =
        targets.iter().copied().filter(|target| target.view.state != State::Current).collect();
    if !is_late && !targets.iter().any(|target| is_hopeless(target)) && (is_blind || !behind.is_empty()) {
        return None;
    }
    behind.sort_by_key(|target| !is_hopeless(target));
    Some(match behind.first() {
        Some(first) => {
            let TargetView { kind, name, message, .. } = &first.view;
            let each = behind
                .iter()
                .map(|it| format!("{} is {} ({})", name_of(&it.view.object()), it.view.state, it.view.reason));
            let explain =
                format!("operator-reloader explain -n {} {}/{name}", first.namespace, kind.to_string().to_lowercase());
            Err(anyhow!(
                "not current: {}\n{}: {}\n`{explain}` gives the next step",
                listed(each),
                name_of(&first.view.object()),
                printable(message)
            ))
        }
        None if is_blind || targets.iter().any(|target| is_hopeless(target)) => {
            Err(anyhow!("cannot tell whether every target is current, for the reason in the warning above"))
        }
        None if targets.is_empty() => {
            Err(anyhow!("there is no target to wait for; check the namespace, and that a workload is opted in"))
        }
        None => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{GroupKind, Status},
        plan::TargetKey,
    };

    #[test]
    fn a_wait_succeeds_only_when_all_is_seen_and_current() {
        use {Confirmation::*, Reason::*};
        for (case, reason, confirmation, is_blind, at_once, in_the_end) in [
            ("current", UpToDate, Confirmed, false, Some(true), true),
            ("no controller leads", UpToDate, Confirmed, true, None, false),
            ("its sources may not be listed", UpToDate, Unchecked("Secret".into()), false, Some(false), false),
            ("held", Window, Confirmed, false, None, false),
            ("not reported yet", Unconfirmed, Awaited, false, None, false),
            ("out of the controller's sight", Unconfirmed, Unseen, false, Some(false), false),
            ("stalled", StalePods, Confirmed, false, Some(false), false),
            ("halted", Halted, Confirmed, false, Some(false), false),
        ] {
            let object = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web");
            let view = TargetView::new(&TargetKey::without_path(object.clone()), &[&object], Status::new(reason, ""));
            let target = CheckedTarget::new(view, confirmation, &object);
            let passes = |is_late| {
                verdict(Round { targets: &[&target], is_blind, is_late }, ObjectKey::short).map(|result| result.is_ok())
            };
            assert_eq!((passes(false), passes(true)), (at_once, Some(in_the_end)), "{case}");
        }
        assert!(
            matches!(verdict(Round { targets: &[], is_blind: false, is_late: false }, ObjectKey::short), Some(Err(_))),
            "no target at all"
        );
    }
}
