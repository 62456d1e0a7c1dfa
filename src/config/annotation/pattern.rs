//! One item of a `…/reload` annotation: a name, or a regular expression for whole names.

use regex_lite::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 1024;
const MIN_COMPILED_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 * 1024;
const BYTES_A_STATE: usize = 32;
/// What comparing a name with plain text counts for, beside one state's look at one byte.
pub(super) const STEPS_A_COMPARISON: usize = 4;

#[derive(Clone, Debug)]
pub struct SourcePattern {
    text: Box<str>,
    form: Form,
}

/// How a pattern is matched. In the first two forms a dot stands for any character, as in a regular expression.
#[derive(Clone, Debug)]
enum Form {
    Name,
    /// The lengths of the text before and after one `.*`.
    Wildcard(usize, usize),
    Regex(Box<Compiled>),
}

#[derive(Clone, Debug)]
struct Compiled {
    regex: Regex,
    /// Every match starts with this.
    prefix: Box<str>,
    /// An upper bound on the size of the compiled expression.
    bytes: usize,
    groups: usize,
}

/// Why an item is no pattern.
#[derive(Debug)]
pub struct Unusable {
    pub message: String,
    /// The [`SourcePattern::size`] that the failed compilation is charged.
    pub size: usize,
}

impl SourcePattern {
    pub fn parse(text: &str) -> Result<Self, Unusable> {
        if text.len() > MAX_LENGTH {
            let message = format!("it is longer than {MAX_LENGTH} bytes; split it into several items");
            return Err(Unusable { message, size: 0 });
        }
        // Reloader puts `^` first, so a leading `*` or `?` makes that anchor optional: `*-tls` is `.*-tls`.
        let expression = match text.strip_prefix(['*', '?']) {
            Some(rest) if !rest.starts_with(['*', '+', '{']) => &format!(".*{rest}"),
            _ => text,
        };
        let form = match expression.split_once(".*") {
            None if is_plain(expression) => Form::Name,
            Some((head, tail)) if is_plain(head) && is_plain(tail) => Form::Wildcard(head.len(), tail.len()),
            _ => Form::Regex(Compiled::new(expression)?.into()),
        };
        Ok(Self { text: text.into(), form })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The name that it spells out, if it does.
    pub fn name(&self) -> Option<&str> {
        matches!(self.form, Form::Name).then_some(&self.text)
    }

    /// Whether it can match a name other than its own text.
    pub fn is_open(&self) -> bool {
        self.name().is_none_or(|name| name.contains('.'))
    }

    pub fn matches(&self, name: &str) -> bool {
        let (text, bytes) = (self.text.as_bytes(), name.as_bytes());
        match &self.form {
            Form::Name => text.len() == bytes.len() && agree(text, bytes),
            Form::Wildcard(head, tail) => {
                head + tail <= bytes.len()
                    && agree(&text[..*head], bytes)
                    && agree(&text[text.len() - tail..], &bytes[bytes.len() - tail..])
            }
            Form::Regex(compiled) => name.starts_with(&*compiled.prefix) && compiled.regex.is_match(name),
        }
    }

    /// The bytes that it takes in memory, at most. Matching keeps a copy of every state for each group.
    pub fn size(&self) -> usize {
        match &self.form {
            Form::Regex(compiled) => self.text.len() + compiled.bytes * (compiled.groups + 1),
            _ => self.text.len(),
        }
    }

    /// The work of [`Self::matches`], at most.
    pub fn steps(&self, name: &str) -> usize {
        match &self.form {
            Form::Regex(compiled) if name.starts_with(&*compiled.prefix) => compiled.bytes / BYTES_A_STATE * name.len(),
            _ => STEPS_A_COMPARISON,
        }
    }
}

impl Compiled {
    fn new(expression: &str) -> Result<Self, Unusable> {
        let build = |regex: &str, bytes| RegexBuilder::new(regex).size_limit(bytes).build();
        // regex-lite does not tell a size, so the limit is doubled until the expression fits.
        let mut bytes = MIN_COMPILED_BYTES;
        // Nor do its errors have kinds, so one is compared with the error that only the size can cause.
        let is_too_large = |error: &regex_lite::Error| build("a", 0).is_err_and(|too_large| too_large == *error);
        loop {
            // The expression is compiled alone first, because `a)|(b` would escape the anchors.
            match build(expression, bytes).and_then(|_| build(&format!("^(?:{expression})$"), bytes)) {
                Ok(regex) => {
                    return Ok(Self { groups: regex.captures_len(), regex, prefix: prefix(expression).into(), bytes });
                }
                Err(error) if bytes < MAX_COMPILED_BYTES && is_too_large(&error) => bytes *= 2,
                Err(error) => {
                    let message = format!("{error}; give a name or a simple regular expression");
                    return Err(Unusable { message, size: bytes });
                }
            }
        }
    }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

fn agree(plain: &[u8], name: &[u8]) -> bool {
    plain.iter().zip(name).all(|(a, b)| *a == b'.' || a == b)
}

/// Plain text that every match starts with. It may be shorter than it could be.
fn prefix(expression: &str) -> &str {
    let expression = expression.strip_prefix('^').unwrap_or(expression);
    let rest = expression.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-');
    let after_group = rest.strip_prefix('(').and_then(|group| Some(group.split_once(')')?.1));
    if after_group.unwrap_or(rest).contains('|') {
        return "";
    }
    // A repetition may follow its last character.
    &expression[..(expression.len() - rest.len()).saturating_sub(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        SourcePattern::parse(pattern).unwrap().matches(name)
    }

    #[test]
    fn matches_whole_names_only() {
        assert!(matches("a|b", "b") && matches("tls-.*", "tls-1") && matches("a.b", "a-b") && matches("^a$", "a"));
        assert!(!matches("a|b", "ax") && !matches("a|b", "xb") && !matches("tls", "tls-1") && !matches("a.*a", "a"));
    }

    /// As Go's `regexp` answers for `^PATTERN$`.
    #[test]
    fn a_star_means_what_it_does_to_reloader() {
        let names = ["a", "web-tls", "tls", "tls-a", "tls-", "web-tls-1"];
        for (pattern, expected) in [
            ("*", &names[..]),
            ("*-tls", &["web-tls"]),
            ("*.tls", &["web-tls"]),
            ("?tls", &["web-tls", "tls"]),
            ("tls-*", &["tls", "tls-"]),
            ("*-tls-*", &["web-tls"]),
            ("*tls*", &["web-tls", "tls"]),
        ] {
            assert_eq!(names.into_iter().filter(|name| matches(pattern, name)).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn refuses_broken_and_huge_patterns() {
        for text in ["a)|(b", "[", "**", "*+", "((a{100}){100}){100}", &"a".repeat(1025)] {
            assert!(SourcePattern::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn names_and_wildcards_are_not_compiled() {
        for text in ["db", "tls.example.com", ".*", "*", "*-tls", "app-.*-config"] {
            let pattern = SourcePattern::parse(text).unwrap();
            assert_eq!((pattern.size(), pattern.steps("app-1-config")), (text.len(), STEPS_A_COMPARISON), "{text}");
        }
    }

    #[test]
    fn a_regular_expression_costs_by_its_states_and_groups() {
        let size = |text: &str| SourcePattern::parse(text).unwrap().size();
        assert!(size("app-(db|tls)-[0-9]+") < 8 << 10);
        assert!(size("(a{100}){70}") > 512 << 10);
        assert!(size(&format!("{}a{{7000}}", "()".repeat(200))) > 48 << 20);
        assert_eq!(SourcePattern::parse("app-(db|tls)").unwrap().steps("other"), STEPS_A_COMPARISON);
    }
}
