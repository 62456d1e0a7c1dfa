//! Flag, else environment, else file, else default. figment reads and merges the layers as text.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::ArgMatches;
use figment::{
    Figment,
    providers::{Env, Format, Serialized},
};
use serde_json::{Map, Value};
use serde_saphyr::figment::Yaml;

use super::{SettingsText, flags};
use crate::config::file::decode;

const PREFIX: &str = "OPERATOR_RELOADER_";

/// Flags may come before `run` and after it, where they win.
pub fn gather<'a>(matches: impl IntoIterator<Item = &'a ArgMatches>) -> Result<SettingsText> {
    let typed = SettingsText(matches.into_iter().flat_map(|matches| flags::given(matches).0).collect());
    // As a provider, `Env` would take the quotes off a value, and read `[a-z]` as a list.
    let variables = Env::raw().lowercase(false);
    merge(typed, variables.iter().map(|(name, value)| (name.into_string(), value)))
}

fn merge(flags: SettingsText, environment: impl Iterator<Item = (String, String)>) -> Result<SettingsText> {
    let mut layers = Figment::from(Serialized::defaults(flags));
    let mut below = Figment::new();
    for (variable, value) in environment {
        if let Some(name) = own_variable(&variable) {
            layers = layers.join(setting(name, vec![value], &variable)?);
        } else if let Some((name, value)) = reloader_variable(&variable, &value) {
            below = below.join(setting(name, vec![value], &variable)?);
        }
    }
    if let Some(path) = layers.extract_inner::<Vec<PathBuf>>("config").unwrap_or_default().last() {
        below = below.join(file(path)?);
    }
    Ok(layers.join(below).extract()?)
}

fn file(path: &Path) -> Result<Figment> {
    let origin = path.display().to_string();
    let bytes =
        std::fs::read(path).map_err(|error| anyhow!("{origin}: {error}; give --config a file that can be read"))?;
    let text = decode(&bytes, &origin)?;
    let settings: Option<Map<String, Value>> = Yaml::from_str(&text)
        .map_err(|error| anyhow!("{origin}: {error}; give --config a file with one `setting: value` on each line"))?;
    let mut layer = Figment::new();
    for (name, value) in settings.into_iter().flatten() {
        let values = match value {
            Value::Null => continue,
            Value::Array(values) => values,
            value => vec![value],
        };
        let text = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Bool(_) if !flags::takes_text(&flag_name(&name)) => Ok(value.to_string()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            // What was typed is lost: `no` has become false, `1.10` 1.1, and `007` 7.0.
            Value::Bool(_) | Value::Number(_) => {
                Err(anyhow!("{origin}: YAML reads a value of {name:?} as {value}; put it in quotes"))
            }
            _ => Err(anyhow!("{origin}: {name:?} holds a nested value; give it text or a list of text")),
        };
        layer = layer.merge(setting(&name, values.into_iter().map(text).collect::<Result<_>>()?, &origin)?);
    }
    Ok(layer)
}

fn flag_name(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

/// One setting as a layer. The value is checked here, where its origin is known, and even if a higher layer replaces it.
fn setting(name: &str, values: Vec<String>, origin: &str) -> Result<Serialized<SettingsText>> {
    let (name, known) = (flag_name(name), flags::names());
    if !known.contains(&name) {
        let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(known, &name));
        bail!("{origin}: there is no setting {name:?}; did you mean {:?}?", nearest.map_or("", String::as_str));
    }
    let given = SettingsText([(name, values)].into());
    flags::parse(&given.0).map_err(|error| anyhow!("{origin}: {error}"))?;
    Ok(Serialized::defaults(given))
}

/// Kubernetes injects a `PORT` and a `SERVICE` variable for every Service whose name starts like ours.
fn own_variable(variable: &str) -> Option<&str> {
    variable.strip_prefix(PREFIX).filter(|name| !name.split('_').any(|word| word == "PORT" || word == "SERVICE"))
}

fn reloader_variable(variable: &str, value: &str) -> Option<(&'static str, String)> {
    Some(match variable {
        "KUBERNETES_NAMESPACE" => ("namespaces", value.into()),
        "METRICS_COUNT_BY_NAMESPACE" => ("metrics-count-by-namespace", (value == "enabled").to_string()),
        "ALERT_ON_RELOAD" => ("alert-on-reload", (value == "true").to_string()),
        "ALERT_WEBHOOK_URL" => ("alert-webhook-url", value.into()),
        "ALERT_WEBHOOK_PROXY" => ("alert-proxy", value.into()),
        "ALERT_SINK" => ("alert-sink", value.into()),
        "ALERT_ADDITIONAL_INFO" => ("alert-additional-info", value.into()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::settings::{List, Url};

    fn gather(flags: &[&str], environment: &[(&str, &str)], file: &str) -> Result<SettingsText> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        let config = format!("--config={}", path.path().display());
        let matches = flags::command().get_matches_from(flags.iter().copied().chain([config.as_str()]));
        merge(flags::given(&matches), environment.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn a_flag_beats_the_environment_which_beats_the_file() {
        let environment = [("OPERATOR_RELOADER_DELAY", "4s"), ("OPERATOR_RELOADER_ROLLOUT_TIMEOUT", "5s")];
        let file = "\u{feff}delay: 6\r\nrollout-timeout: 7s\r\nnamespaces: [a, b]\r\nis-Argo-Rollouts: false\r\n";
        let settings = gather(&["--delay", "3s"], &environment, file).unwrap().parse().unwrap();
        assert_eq!(settings.reloads.delay, Duration::from_secs(3));
        assert_eq!(settings.reloads.rollout_timeout, Duration::from_secs(5));
        assert_eq!(List::items(&settings.scope.namespaces).collect::<Vec<_>>(), ["a", "b"]);
        assert!(!settings.scope.is_argo_rollouts);
        assert_eq!(settings.reloads.brake_reloads, 5);
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let given = |file| gather(&[], &[], file).unwrap().0.into_iter().filter(|(name, _)| name != "config");
        for empty in ["", "\u{feff}", "---\n", "# nothing\r\n", "delay:\n"] {
            assert_eq!(given(empty).count(), 0, "{empty:?}");
        }
        for file in ["log-level: debug", "\u{feff}---\r\nLOG_LEVEL: debug\r\n", "{\"log-level\": [\"debug\"]}"] {
            assert!(given(file).eq([("log-level".into(), vec!["debug".into()])]), "{file:?}");
        }
    }

    #[test]
    fn white_space_is_no_part_of_a_listed_name() {
        for list in ["a,\u{a0}b", "a b", ">\n  a,\n  b\n", "|\n  a\n  b\n"] {
            let scope = gather(&[], &[], &format!("namespaces-to-ignore: {list}")).unwrap().parse().unwrap().scope;
            assert_eq!(List::items(&scope.namespaces_to_ignore).collect::<Vec<_>>(), ["a", "b"], "{list:?}");
        }
    }

    #[test]
    fn a_value_that_yaml_would_change_needs_quotes() {
        for file in ["namespaces: [se, no]", "alert-additional-info: 1.10", "instance: 007"] {
            let error = gather(&[], &[], file).unwrap_err().to_string();
            assert!(error.ends_with("put it in quotes"), "{file}: {error}");
        }
        let file = "namespaces: ['no', 12]\nIS_ARGO_ROLLOUTS: no\nenable-ha: true";
        let scope = gather(&[], &[], file).unwrap().parse().unwrap().scope;
        assert_eq!(List::items(&scope.namespaces).collect::<Vec<_>>(), ["no", "12"]);
        assert!(!scope.is_argo_rollouts);
        let error = gather(&[], &[], "auto-relod-all: true").unwrap_err().to_string();
        assert!(error.contains("did you mean \"auto-reload-all\""), "{error}");
    }

    #[test]
    fn variables_injected_for_a_service_are_not_settings() {
        let environment = [("OPERATOR_RELOADER_PORT", "tcp://x"), ("OPERATOR_RELOADER_METRICS_SERVICE_HOST", "x")];
        assert_eq!(gather(&[], &environment, "# empty\n").unwrap().0.keys().collect::<Vec<_>>(), ["config"]);
    }

    #[test]
    fn a_bad_setting_names_its_origin_and_remedy() {
        let error = gather(&[], &[("OPERATOR_RELOADER_DELAY", "soon")], "").unwrap_err().to_string();
        assert!(error.starts_with("OPERATOR_RELOADER_DELAY: ") && error.contains("like 30s"), "{error}");
        let error = gather(&[], &[], "dealy: 3s").unwrap_err().to_string();
        assert!(error.contains("did you mean \"delay\""), "{error}");
    }

    #[test]
    fn urls_are_neither_printed_nor_published() {
        let error = gather(&[], &[("ALERT_WEBHOOK_URL", "hooks/hunter2")], "").unwrap_err().to_string();
        assert!(error.contains("ALERT_WEBHOOK_URL") && !error.contains("hunter2"), "{error}");
        let given =
            gather(&["--webhook-url=http://a/hunter2"], &[("ALERT_WEBHOOK_URL", "http://a/hunter2")], "").unwrap();
        assert!(!format!("{:?}{:?}", given.public(), given.parse().unwrap()).contains("hunter2"));
        let seen_by_status = given.public().parse().unwrap().alerts;
        assert!(Url::reveal(&seen_by_status.webhook_url).and(Url::reveal(&seen_by_status.alert_webhook_url)).is_some());
    }
}
