//! What must hold for any text at all. Each says whether the text was accepted.

use std::sync::LazyLock;

use jiff::Timestamp;
use operator_reloader::{
    config::{
        annotation::{self, KeyFilter, KeySet, SourcePattern, Window},
        mapping::{self, Action, Mapping, OwnedWorkload},
    },
    model::{Labels, glob_matches, later, parse_duration, show_duration},
};
use regex_lite::RegexBuilder;
use serde_json::json;

/// An item matches exactly the names that it would as a regular expression between anchors.
pub fn pattern(text: &str, names: &[&str]) -> bool {
    let Ok(pattern) = SourcePattern::parse(text) else { return false };
    // The controller matches nothing with a pattern that is past its budget.
    if pattern.size() > 4 << 20 {
        return true;
    }
    let expression = text.strip_prefix(['*', '?']).map_or(text.to_owned(), |rest| format!(".*{rest}"));
    let plain = RegexBuilder::new(&format!("^(?:{expression})$")).build().expect("an accepted pattern compiles");
    for name in names.iter().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic())) {
        assert_eq!(pattern.matches(name), plain.is_match(name), "{text:?} on {name:?}");
        assert!(pattern.is_open() || pattern.matches(name) == (*name == text), "{text:?} on {name:?}");
    }
    true
}

/// A filter covers exactly the keys that one of its items does, also once it has been stored.
pub fn keys(text: &str, names: &[&str]) -> bool {
    let Ok(filter) = KeyFilter::parse(text) else { return false };
    let items: Vec<_> = annotation::items(text).map(|item| item.split_once('/').expect("source/key")).collect();
    for source in names {
        let keys = filter.of(source).unwrap_or_default();
        assert_eq!(serde_json::from_value::<KeySet>(json!(keys)).unwrap(), keys);
        for key in names {
            let named = items.iter().any(|item| glob_matches(item.0, source) && glob_matches(item.1, key));
            assert_eq!(keys.covers(key), named, "{text:?} on {source}/{key}");
        }
    }
    true
}

/// A window opens no earlier than now, and is then open.
pub fn window(text: &str, now: Timestamp) -> bool {
    let Ok(window) = Window::parse(text) else { return false };
    let opens = window.opens(now);
    assert!(opens >= now && window.opens(opens) == opens, "{text:?} at {now} opens at {opens}");
    true
}

/// Any duration can be added to a time, and shown.
pub fn duration(text: &str) -> bool {
    let Ok(duration) = parse_duration(text) else { return false };
    assert!(later(Timestamp::UNIX_EPOCH, duration) >= Timestamp::UNIX_EPOCH);
    assert!(!show_duration(duration).is_empty());
    true
}

/// Case and spaces around a word change nothing, and a message shows the text on one short line.
pub fn word(text: &str) -> bool {
    let padded = format!(" {}\r\n", text.to_ascii_uppercase());
    assert_eq!(annotation::parse_switch(text), annotation::parse_switch(&padded));
    assert_eq!(annotation::parse_strategy(text), annotation::parse_strategy(&padded));
    let quoted = annotation::quoted(text);
    assert!(quoted.len() < 1000 && !quoted.contains(char::is_control), "{quoted}");
    assert!(annotation::items(text).all(|item| !item.is_empty() && !item.contains(',')));
    annotation::parse_switch(text).is_ok() || annotation::parse_strategy(text).is_ok()
}

/// A label's value stays text in a path: the patch reaches the entry of that name, and no other.
pub fn label(value: &str) -> bool {
    const MAPPING: &str = "
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: example.com, kind: Widget}
rules:
  - {workload: {kind: List}, path: \"$.spec.list[?@.name == '${label:part}'].annotations\"}
  - {workload: {kind: Map}, path: \"$.spec.map['${label:part}'].annotations\"}
";
    static WIDGET: LazyLock<Mapping> = LazyLock::new(|| mapping::parse(MAPPING.as_bytes(), "test").unwrap().remove(0));
    // The API server lets neither into a label.
    if value.contains(['=', ',']) {
        return false;
    }
    let (other, labels) = (format!("{value}x"), Labels::from_iter([("part", value)]));
    let entry = |name: &str| json!({"name": name, "annotations": {"stamp": format!("of {name}")}});
    let spec = json!({"list": [entry(&other), entry(value)], "map": {&other: entry(&other), value: entry(value)}});
    let excerpt = WIDGET.excerpt(&json!({"metadata": {"name": "main"}, "spec": spec}));
    for kind in ["List", "Map"] {
        match WIDGET.locate(&excerpt, &OwnedWorkload { kind, name: "web", labels: &labels }, "stamp") {
            Ok(Action::Patch(site)) => {
                assert_eq!(site.current(), Some(&json!(format!("of {value}"))), "{value:?} in a {kind}");
                site.patch("uid", "1", &json!("new"));
            }
            other => panic!("{value:?} in a {kind} gives {other:?}"),
        }
    }
    true
}
