//! Label selectors, with Reloader's legacy `key:value` and `key:*` forms.

use std::{collections::BTreeMap, str::FromStr};

use kube::core::{Expression, SelectorExt};

use super::values;
use crate::model::Labels;

#[derive(Clone, Debug)]
pub struct Selector(kube::core::Selector);

impl Selector {
    pub fn all_match(selectors: &[Self], labels: &Labels) -> bool {
        selectors.iter().all(|selector| {
            let labels: BTreeMap<String, String> =
                labels.iter().map(|(key, value)| (key.into(), value.into())).collect();
            selector.0.matches(&labels)
        })
    }

    pub fn any_filters(selectors: &[Self]) -> bool {
        selectors.iter().any(|selector| !selector.0.selects_all())
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.replace('"', "");
        let mut in_set = false;
        let terms = text.split(|c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let terms = terms.map(str::trim).filter(|term| !term.is_empty()).map(|term| {
            expression(term)
                .ok_or_else(|| format!("cannot read {term:?}; write it like team=a, !legacy or env in (a,b)"))
        });
        terms.collect::<Result<_, _>>().map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| values::key(text.trim()).ok();
    let value = |text: &str| if text.trim().is_empty() { Some(String::new()) } else { key(text) };
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let set = set.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, set)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, set)),
            _ => None,
        };
    }
    if let Some((name, wanted)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(wanted)?));
    }
    Some(match term.split_once("==").or_else(|| term.split_once(['=', ':'])) {
        Some((name, "*")) => Expression::Exists(key(name)?),
        Some((name, wanted)) => Expression::Equal(key(name)?, value(wanted)?),
        None => match term.strip_prefix('!') {
            Some(name) => Expression::DoesNotExist(key(name)?),
            None => Expression::Exists(key(term)?),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_current_legacy_and_quoted_forms() {
        let labels: Labels = [("team", "a"), ("example.com/env", "prod")].into_iter().collect();
        let selects = |text: &str| Selector::all_match(&[text.parse().unwrap()], &labels);
        for text in
            ["", "team", "team:a", "team:*", "team=*", "\"team==a,!old\"", "example.com/env in (dev, prod),team!=b"]
        {
            assert!(selects(text), "{text}");
        }
        for text in ["team:b", "old:*", "!team", "team notin (a,b)", "team=a,old"] {
            assert!(!selects(text), "{text}");
        }
        for text in ["team within (a)", "=a", "team in (a", "a b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
