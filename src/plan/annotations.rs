//! What the annotations on an owner, a workload, its pod template, the rules of policies and its Namespace ask for.

use std::{collections::BTreeSet, time::Duration};

use super::budget::{Limit, Usage};
use crate::{
    config::{
        annotation::{self, Annotations, KeyFilter, MAX_NAMES, SourcePattern, Strategy, Window, quoted},
        mapping::WorkloadShape,
        settings::{Settings, TypedKeys},
    },
    model::{ObjectKey, SourceKey, SourceKind, SourceRef, parse_duration, split_shared_name},
};

/// One place that annotations are read from.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub object: &'a ObjectKey,
    pub is_template: bool,
    pub annotations: &'a Annotations,
}

impl<'a> Level<'a> {
    /// The annotations of an object's own metadata, or of a rule.
    pub fn on(object: &'a ObjectKey, annotations: &'a Annotations) -> Self {
        Self { object, is_template: false, annotations }
    }

    fn has(&self, key: &str) -> bool {
        self.annotations.get(key).is_some()
    }
}

/// An item `NAMESPACE/NAME` of a `reload` list.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub source: SourceKey,
    /// A policy gave the list, so the source need not consent.
    pub is_by_policy: bool,
}

/// What opts a workload in for one kind of source.
#[derive(Clone, Debug)]
pub struct OptIn {
    pub kind: SourceKind,
    /// The object that carries it; `None` for `--auto-reload-all`.
    pub object: Option<ObjectKey>,
    pub on_template: bool,
    pub auto: bool,
    pub search: bool,
    pub names: Vec<SourcePattern>,
    pub foreign: Box<[Foreign]>,
    pub excluded: BTreeSet<Box<str>>,
}

/// What the annotations say of when and how a workload reloads.
#[derive(Clone, Debug, Default)]
pub struct Steering {
    pub delay: Duration,
    pub pause_period: Duration,
    pub strategy: Strategy,
    /// The strategy is given, and not the default.
    pub names_strategy: bool,
    pub stage: Option<i32>,
    pub is_stage_by_policy: bool,
    /// The workload waits for a canary, and may be one.
    pub canary: bool,
    /// The workload is a Job or CronJob that runs at each change.
    pub reruns: bool,
    /// What is on hold, and so holds every reload back. Sorted.
    pub holds: Vec<ObjectKey>,
    /// The sources that another namespace shares and has put on hold. Each holds back only a reload for itself.
    pub shared_holds: Box<[SourceRef]>,
    /// The nearest one to the workload, each rule's and its Namespace's. All must be open.
    pub windows: Vec<Window>,
    /// Sources that the pods reload by themselves do not count under `auto`.
    pub hot_reload: bool,
    /// An invalid value for which going ahead would be a guess.
    pub unsafe_value: Option<String>,
    /// A policy cannot be read, so what is tracked is not known.
    pub is_provisional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Invalid {
    pub object: ObjectKey,
    pub message: String,
    /// The source in another namespace that does not count, where that is the mistake.
    pub foreign: Option<SourceRef>,
}

impl Invalid {
    pub fn describe(&self) -> String {
        format!("{}: {}", self.object.short(), self.message)
    }
}

/// A setting in force that a rule of a policy gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleSetting {
    pub key: Box<str>,
    pub rule: ObjectKey,
    pub value: Box<str>,
}

/// Reads levels in order of precedence, and notes each invalid value.
pub struct Reader<'a> {
    levels: Vec<Level<'a>>,
    /// The rules of policies that match, in order. Together they are one more level, in which the first to set a key wins.
    rules: Vec<Level<'a>>,
    namespace: Option<Level<'a>>,
    settings: &'a Settings,
    pub invalid: Vec<Invalid>,
    pub rule_settings: BTreeSet<RuleSetting>,
    /// Once this is past a limit, what is read is incomplete.
    pub usage: Usage,
}

/// What keeping an item of a list takes, besides its text.
const BYTES_AN_ITEM: usize = 48;
/// What follows from an invalid value.
const IGNORED: &str = "it is ignored";
const HELD: &str = "reloads are held until it is corrected";

impl<'a> Reader<'a> {
    pub fn new(
        levels: Vec<Level<'a>>,
        rules: Vec<Level<'a>>,
        namespace: Option<Level<'a>>,
        settings: &'a Settings,
    ) -> Self {
        Self {
            levels,
            rules,
            namespace,
            settings,
            invalid: Vec::new(),
            rule_settings: BTreeSet::new(),
            usage: Usage::default(),
        }
    }

    /// The first level with any opt-in key for this kind decides alone. Excludes count on every level.
    pub fn opt_in(&mut self, kind: SourceKind, namespace: &str, shape: &WorkloadShape) -> Option<OptIn> {
        let keys = &self.settings.keys;
        let TypedKeys { auto: typed_auto, reload, exclude } = keys.typed(kind);
        let opt_in_keys = [&keys.auto_annotation, typed_auto, &keys.auto_search_annotation, reload];
        let deciding = self.levels.iter().copied().find(|level| opt_in_keys.iter().any(|key| level.has(key)));
        let [auto, typed_auto, search, named] = opt_in_keys.map(|key| {
            let level = deciding.or_else(|| self.rule_with(key))?;
            Some((level, self.value(level, key)?))
        });
        let is_silent = [auto, typed_auto].into_iter().flatten().all(|(_, value)| value.is_empty());
        let auto = [auto, typed_auto].into_iter().flatten().find(|(_, value)| annotation::is_true(value));
        let search = search.filter(|(_, value)| *value == "true");
        let (names, foreign) = named.map(|(level, text)| self.names(level, kind, namespace, text)).unwrap_or_default();
        // A list that is past a limit still opts in, so that the limit is reported.
        let names_any = !names.is_empty() || !foreign.is_empty() || self.usage.within_limits().is_err();
        let named = if names_any { named } else { None };
        let takes_blanket = is_silent && !shape.needs_own_opt_in();
        let by_namespace =
            self.namespace.filter(|level| takes_blanket && self.is_on(*level, annotation::AUTO, IGNORED));
        let by_flag = takes_blanket && self.settings.reloads.auto_reload_all;
        let level = auto.or(search).or(named).map(|(level, _)| level).or(by_namespace);
        (level.is_some() || by_flag).then(|| OptIn {
            kind,
            object: level.map(|level| level.object.clone()),
            on_template: level.is_some_and(|level| level.is_template),
            auto: auto.is_some() || by_namespace.is_some() || by_flag,
            search: search.is_some(),
            names,
            foreign: foreign.into(),
            excluded: self.excluded(exclude),
        })
    }

    /// What `auto` on this object would give.
    pub fn assume_auto(&mut self, kind: SourceKind, annotated: &ObjectKey) -> OptIn {
        OptIn {
            kind,
            object: Some(annotated.clone()),
            on_template: false,
            auto: true,
            search: false,
            names: Vec::new(),
            foreign: Box::default(),
            excluded: self.excluded(self.settings.keys.typed(kind).exclude),
        }
    }

    fn excluded(&mut self, key: &str) -> BTreeSet<Box<str>> {
        let levels: Vec<Level<'a>> = self.levels.iter().copied().chain(self.rule_with(key)).collect();
        let lists: Vec<&str> = levels.into_iter().filter_map(|level| self.value(level, key)).collect();
        let fits = |name: &&str| self.usage.add(Limit::Patterns, name.len() + BYTES_AN_ITEM).is_ok();
        lists.into_iter().flat_map(annotation::items).take_while(fits).map(Into::into).collect()
    }

    pub fn key_filter(&mut self) -> KeyFilter {
        let filter = self.first(&[annotation::KEYS], KeyFilter::parse, IGNORED).unwrap_or_default();
        self.usage.add(Limit::Keys, filter.size()).map(|()| filter).unwrap_or_default()
    }

    pub fn steering(&mut self) -> Steering {
        let settings = self.settings;
        let delay = self.first(&[annotation::DELAY, annotation::RELOADER_DELAY], parse_duration, "--delay applies");
        let pause_period = self.first(&[&settings.keys.pause_deployment_annotation], parse_duration, IGNORED);
        let hot_reload = self.first(&[annotation::HOT_RELOAD], annotation::parse_switch, IGNORED) == Some(true);
        let canary = self.first(&[annotation::CANARY], annotation::parse_switch, IGNORED) != Some(false);
        let harmless = self.invalid.len();
        let strategy = self.first(&[annotation::STRATEGY], annotation::parse_strategy, HELD);
        let stage = self.first(&[annotation::STAGE], annotation::parse_stage, HELD);
        let above: Vec<Level<'a>> = self.rules.iter().copied().chain(self.namespace).collect();
        let nearest = self.levels.iter().copied().find(|level| level.has(annotation::WINDOW));
        let windows =
            nearest.iter().chain(&above).filter_map(|level| self.read(*level, annotation::WINDOW, Window::parse, HELD));
        let windows = windows.collect();
        // A hold anywhere holds: nobody expects another level to cancel the emergency brake.
        let holds = [self.levels.clone(), above].into_iter().flatten().filter(|level| self.is_held(*level));
        Steering {
            holds: holds.map(|level| level.object.clone()).collect(),
            shared_holds: Box::default(),
            delay: delay.unwrap_or(settings.reloads.delay),
            pause_period: pause_period.unwrap_or_default(),
            names_strategy: self.levels.iter().chain(&self.rules).any(|level| level.has(annotation::STRATEGY)),
            strategy: strategy.unwrap_or_default(),
            stage,
            is_stage_by_policy: stage.is_some() && !self.levels.iter().any(|level| level.has(annotation::STAGE)),
            canary: canary && settings.reloads.canary,
            reruns: false,
            is_provisional: false,
            windows,
            hot_reload,
            unsafe_value: self.invalid.get(harmless).map(Invalid::describe),
        }
    }

    pub fn is_held(&mut self, level: Level<'_>) -> bool {
        self.is_on(level, annotation::HOLD, HELD)
    }

    fn is_on(&mut self, level: Level<'_>, key: &str, outcome: &str) -> bool {
        self.read(level, key, annotation::parse_switch, outcome) == Some(true)
    }

    /// Whether a Job that has finished, or a CronJob that is suspended, is to run at each change.
    pub fn reruns(&mut self) -> bool {
        self.first(&[annotation::RERUN], annotation::parse_switch, IGNORED) == Some(true)
    }

    /// The items of a `reload` list: patterns for this namespace, and names in others.
    fn names(
        &mut self,
        level: Level<'_>,
        kind: SourceKind,
        namespace: &str,
        text: &str,
    ) -> (Vec<SourcePattern>, Vec<Foreign>) {
        let key = self.settings.keys.typed(kind).reload;
        if annotation::items(text).count() > MAX_NAMES {
            self.note(level, format!("{key} has more than {MAX_NAMES} items, so it is ignored; use a pattern instead"));
            return Default::default();
        }
        let is_by_policy = self.rules.iter().any(|rule| rule.object == level.object);
        let (mut names, mut foreign, mut problem) = (Vec::new(), Vec::new(), None);
        for mut item in annotation::items(text) {
            match split_shared_name(item) {
                Some((own, name)) if own == namespace => item = name,
                Some(_) if self.usage.add(Limit::Patterns, item.len() + BYTES_AN_ITEM).is_err() => break,
                Some((other, name)) => {
                    foreign.push(Foreign { source: SourceRef::new(kind, name).within(&other.into()), is_by_policy });
                    continue;
                }
                None if item.contains('/') && !item.contains('[') => {
                    let remedy = "write a source in another namespace as NAMESPACE/NAME, with no pattern";
                    problem = problem.or(Some((item, remedy.into())));
                    continue;
                }
                None => {}
            }
            let parsed = SourcePattern::parse(item);
            let size = parsed.as_ref().map_or_else(|unusable| unusable.size, SourcePattern::size);
            match parsed {
                _ if self.usage.add(Limit::Patterns, size + BYTES_AN_ITEM).is_err() => break,
                Ok(pattern) => names.push(pattern),
                Err(unusable) => problem = problem.or(Some((item, unusable.message))),
            }
        }
        if let Some((item, error)) = problem {
            self.note(level, format!("{key} has the invalid item {}, which is skipped: {error}", quoted(item)));
        }
        (names, foreign)
    }

    /// Reads the first level that has one of these keys, even if its value is invalid.
    fn first<T>(&mut self, keys: &[&str], parse: fn(&str) -> Result<T, String>, outcome: &str) -> Option<T> {
        let (level, key) = self
            .levels
            .iter()
            .chain(&self.rules)
            .find_map(|level| Some((*level, keys.iter().find(|key| level.has(key))?)))?;
        self.read(level, key, parse, outcome)
    }

    /// An invalid value is noted, with the `outcome` that it has, and gives `None`.
    fn read<T>(
        &mut self,
        level: Level<'_>,
        key: &str,
        parse: fn(&str) -> Result<T, String>,
        outcome: &str,
    ) -> Option<T> {
        let text = self.value(level, key)?;
        parse(text).map_err(|error| self.note(level, format!("{key} is {}: {error}; {outcome}", quoted(text)))).ok()
    }

    fn rule_with(&self, key: &str) -> Option<Level<'a>> {
        self.rules.iter().copied().find(|rule| rule.has(key))
    }

    /// Every value that counts is read through here.
    fn value<'l>(&mut self, level: Level<'l>, key: &str) -> Option<&'l str> {
        let value = level.annotations.get(key)?;
        if self.rules.iter().any(|rule| rule.object == level.object) {
            self.rule_settings.insert(RuleSetting { key: key.into(), rule: level.object.clone(), value: value.into() });
        }
        Some(value)
    }

    fn note(&mut self, level: Level<'_>, message: String) {
        self.invalid.push(Invalid { object: level.object.clone(), message, foreign: None });
    }
}
