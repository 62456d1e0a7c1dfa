//! One item of a `…/reload` annotation: a name, or a regular expression for whole names.

use regex_lite::{Regex, RegexBuilder};

pub const MAX_NAMES: usize = 1000;
const MAX_LENGTH: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// Names, dotted ones included, are matched without one.
    regex: Option<Regex>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes; split it into several items"));
        }
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
            return Ok(Self { text: text.into(), regex: None });
        }
        let build = |regex: &str| RegexBuilder::new(regex).size_limit(MAX_COMPILED_BYTES).build();
        // Checked alone first, or `a)|(b` would escape the anchors.
        let regex = build(text).and_then(|_| build(&format!("^(?:{text})$")));
        let regex = regex.map_err(|error| format!("{error}; give a name or a simple regular expression"))?;
        Ok(Self { text: text.into(), regex: Some(regex) })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The name that it spells out, if it does.
    pub fn name(&self) -> Option<&str> {
        self.regex.is_none().then_some(&self.text)
    }

    /// Whether it can match a name other than its own text.
    pub fn is_open(&self) -> bool {
        self.regex.is_some() || self.text.contains('.')
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(name),
            None => {
                self.text.len() == name.len() && self.text.bytes().zip(name.bytes()).all(|(a, b)| a == b'.' || a == b)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_names_only() {
        let matches = |pattern, name| Pattern::parse(pattern).unwrap().matches(name);
        assert!(matches("a|b", "b") && matches("tls-.*", "tls-1") && matches("a.b", "a-b") && matches("^a$", "a"));
        assert!(!matches("a|b", "ax") && !matches("a|b", "xb") && !matches("tls", "tls-1"));
    }

    #[test]
    fn refuses_broken_and_huge_patterns() {
        for text in ["a)|(b", "[", "*", "((a{100}){100}){100}", &"a".repeat(1025)] {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }
}
