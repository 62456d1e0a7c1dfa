//! Every annotation that users write: its key, where it counts, and how its value is read.

use super::{
    AUTO, CANARY, DELAY, HOLD, HOT_RELOAD, KEYS, KeyFilter, MAX_NAMES, RELEASE, RELOADER_DELAY, RERUN, REVISION,
    SHARED_WITH, STAGE, STRATEGY, SourcePattern, WINDOW, Window, items, parse_stage, parse_strategy, parse_switch,
};
use crate::{
    config::settings::{AnnotationKeys, TypedKeys},
    model::{SourceKind, parse_duration},
};

#[derive(Clone, Copy, Debug)]
pub struct Definition<'a> {
    pub key: &'a str,
    pub places: &'static [Placement],
    pub syntax: Syntax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// A workload, its pod template, its owners, or a rule of a policy.
    Workload,
    Source,
    Namespace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `true` or `false`, in any letter case.
    Switch,
    /// Reloader's: Go's spellings of true, and anything else is false.
    GoSwitch,
    /// Reloader's: `true`, and anything else is false.
    ExactSwitch,
    Duration,
    Strategy,
    Stage,
    Window,
    Keys,
    Patterns,
    Text,
}

/// The whole table. Flags can rename Reloader's keys.
pub fn definitions(keys: &AnnotationKeys) -> impl Iterator<Item = Definition<'_>> {
    use Placement::{Namespace, Source, Workload};
    let row = |key, places, syntax| Definition { key, places, syntax };
    let untyped = [
        row(&*keys.auto_annotation, &[Workload][..], Syntax::GoSwitch),
        row(&keys.auto_search_annotation, &[Workload], Syntax::ExactSwitch),
        row(&keys.search_match_annotation, &[Source], Syntax::ExactSwitch),
        row(&keys.ignore_annotation, &[Source], Syntax::ExactSwitch),
        row(&keys.pause_deployment_annotation, &[Workload], Syntax::Duration),
        row(AUTO, &[Namespace], Syntax::Switch),
        row(DELAY, &[Workload], Syntax::Duration),
        row(RELOADER_DELAY, &[Workload], Syntax::Duration),
        row(STRATEGY, &[Workload], Syntax::Strategy),
        row(HOLD, &[Workload, Source, Namespace], Syntax::Switch),
        row(WINDOW, &[Workload, Namespace], Syntax::Window),
        row(KEYS, &[Workload], Syntax::Keys),
        row(HOT_RELOAD, &[Workload], Syntax::Switch),
        row(STAGE, &[Workload], Syntax::Stage),
        row(CANARY, &[Workload], Syntax::Switch),
        row(RERUN, &[Workload], Syntax::Switch),
        row(REVISION, &[Source], Syntax::Text),
        row(RELEASE, &[Source], Syntax::Text),
        row(SHARED_WITH, &[Source], Syntax::Text),
    ];
    let typed = SourceKind::ALL.into_iter().flat_map(move |kind| {
        let TypedKeys { auto, reload, exclude } = keys.typed(kind);
        [
            row(auto, &[Workload], Syntax::GoSwitch),
            row(reload, &[Workload], Syntax::Patterns),
            row(exclude, &[Workload], Syntax::Text),
        ]
    });
    untyped.into_iter().chain(typed)
}

pub fn definition<'a>(keys: &'a AnnotationKeys, key: &str) -> Option<Definition<'a>> {
    definitions(keys).find(|definition| definition.key == key)
}

impl Definition<'_> {
    /// The remedy for this annotation, if it does not count in `place`.
    pub fn misplacement(&self, place: Placement, keys: &AnnotationKeys) -> Option<String> {
        if self.places.contains(&place) {
            return None;
        }
        Some(match self.places[0] {
            Placement::Workload => "put it on the workload or its owner".into(),
            Placement::Source => "put it on the source".into(),
            Placement::Namespace => format!("put it on the Namespace, or use {}", keys.auto_annotation),
        })
    }
}

impl Syntax {
    /// The value as every reader takes it, or what is wrong with it. It is strict about Reloader's switches too.
    pub fn normalize(self, text: &str) -> Result<String, String> {
        match self {
            Self::Switch | Self::GoSwitch | Self::ExactSwitch => return parse_switch(text).map(|on| on.to_string()),
            Self::Duration => _ = parse_duration(text)?,
            Self::Strategy => _ = parse_strategy(text)?,
            Self::Stage => _ = parse_stage(text)?,
            Self::Window => _ = Window::parse(text)?,
            Self::Keys => _ = KeyFilter::parse(text)?,
            Self::Patterns if items(text).count() > MAX_NAMES => {
                return Err(format!("it has more than {MAX_NAMES} items; use a pattern instead"));
            }
            Self::Patterns => {
                for item in items(text) {
                    SourcePattern::parse(item).map_err(|unusable| unusable.message)?;
                }
            }
            Self::Text => {}
        }
        Ok(text.into())
    }
}
