//! Who may learn names from `/metrics`. Any pod can reach the port, and no tenant may learn of another's targets.

use std::{collections::BTreeMap, path::Path};

use http::{HeaderMap, header};
use sha2::{Digest, Sha256};

/// The labels that name something of a tenant's.
const NAMING: [&str; 2] = ["namespace=", "name="];

/// Whether the request has the token in this file. While there is no file, none has. It is read each time, since the
/// kubelet may fill or rotate it at any moment.
pub fn has_token(headers: &HeaderMap, file: &Path) -> bool {
    let token = std::fs::read_to_string(file).unwrap_or_default();
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // The time that comparing two hashes takes tells nothing of the token.
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && !token.trim().is_empty()
            && Sha256::digest(given.trim()) == Sha256::digest(token.trim())
    })
}

/// The same metrics, with the series merged that differ only in a name. So every alert still fires.
pub fn without_names(metrics: &str) -> String {
    let (mut text, mut merged) = (String::new(), BTreeMap::<String, f64>::new());
    for line in metrics.lines() {
        // A comment begins each family, and ends the last.
        if line.starts_with('#') {
            text.extend(std::mem::take(&mut merged).iter().map(|(series, value)| format!("{series} {value}\n")));
        }
        match nameless(line) {
            Some((series, value)) => {
                let merge = merger(&series);
                merged.entry(series).and_modify(|so_far| *so_far = merge(*so_far, value)).or_insert(value);
            }
            None => text.extend([line, "\n"]),
        }
    }
    text
}

/// `None` for a line that names nothing. No name of a namespace, kind or object holds a comma.
fn nameless(line: &str) -> Option<(String, f64)> {
    let (metric, rest) = line.split_once('{')?;
    let (labels, value) = rest.rsplit_once("} ")?;
    let (names, kept): (Vec<&str>, Vec<&str>) =
        labels.split(',').partition(|label| NAMING.iter().any(|it| label.starts_with(it)));
    if names.is_empty() {
        return None;
    }
    Some((format!("{metric}{{{}}}", kept.join(",")), value.parse().unwrap_or_default()))
}

/// The worst of two gauges, or the sum of two counts.
fn merger(series: &str) -> fn(f64, f64) -> f64 {
    match series.split('{').next() {
        Some("operator_reloader_watch_up") => f64::min,
        Some("operator_reloader_target_stale_seconds") => f64::max,
        _ => |a, b| a + b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::metrics::{Metrics, labels},
        model::{GroupKind, ObjectKey},
    };

    #[test]
    fn no_name_is_left_and_the_worst_value_is() {
        let metrics = Metrics::new(true);
        for (namespace, seconds, is_up) in [("tenant-a", 5.0, 0), ("tenant-b", 70.5, 1)] {
            let target = labels([("namespace", namespace), ("name", "tenant-web"), ("state", "Held")]);
            metrics.target_stale.get_or_create(&target).set(seconds);
            metrics.watch_up.get_or_create(&labels([("kind", "Secret"), ("namespace", namespace)])).set(is_up);
            metrics.count_reload(
                &ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, "web"),
                "failed",
                None,
            );
        }
        let text = without_names(&metrics.encode());
        assert!(!text.contains("tenant") && text.ends_with("# EOF\n"), "{text}");
        for line in [
            r#"operator_reloader_target_stale_seconds{state="Held"} 70.5"#,
            r#"operator_reloader_watch_up{kind="Secret"} 0"#,
            r#"reloader_reload_executed_total_by_namespace{success="false"} 2"#,
            r#"operator_reloader_reloads_total{result="failed"} 2"#,
        ] {
            assert!(text.lines().any(|its| its == line), "no {line} in {text}");
        }
    }
}
