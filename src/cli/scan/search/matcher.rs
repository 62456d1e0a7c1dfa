//! Finds a value inside longer ones, in the forms that it takes there. Pure.

use anyhow::{Result, anyhow};
use base64::{alphabet, prelude::*};
use regex::bytes::{Regex, RegexBuilder};

/// One expression for thousands of values would outgrow the matcher's cache, and be far slower than several.
const VALUES_AT_ONCE: usize = 16;
const LINE_BREAK: &str = r"(?:\s|\\+[nr])+";

/// A matcher has no `Debug`, since that would print the values.
pub struct ValueMatcher(Vec<Expressions>);

struct Expressions {
    /// Matches wherever `exact` does. Its forms start with fixed text, which is twenty times faster to look for.
    quick: Regex,
    exact: Regex,
}

impl ValueMatcher {
    /// No value may be empty.
    pub fn any_of(values: &[Vec<u8>]) -> Result<Self> {
        let mut expressions = Vec::new();
        for values in values.chunks(VALUES_AT_ONCE) {
            let mut exact: Vec<String> = values.iter().map(|value| as_text(value)).collect();
            let mut quick = exact.clone();
            for digits in values.iter().flat_map(|value| (0..3).map(|offset| base64_digits(value, offset))) {
                // Long base64 is often broken into lines. A break spares one of any two short runs.
                exact.push(digits.join(r"\s*"));
                let start = &digits[1..digits.len().min(16)];
                let (first, second) = start.split_at(start.len() / 2);
                quick.extend([first.concat(), second.concat()]);
            }
            expressions.push(Expressions { quick: any_form(&quick)?, exact: any_form(&exact)? });
        }
        Ok(Self(expressions))
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|Expressions { quick, exact }| quick.is_match(bytes) && exact.is_match(bytes))
    }
}

fn any_form(forms: &[String]) -> Result<Regex> {
    let built = RegexBuilder::new(&forms.join("|")).unicode(false).size_limit(usize::MAX).build();
    // The library's error would quote the values.
    built.map_err(|_| anyhow!("cannot search for this value"))
}

/// The value as it stands in a URL, or in JSON, YAML, XML or a shell script. Its lines may be indented.
fn as_text(value: &[u8]) -> String {
    let mut lines = Vec::new();
    for line in value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
        let mut expression = String::new();
        for chunk in line.utf8_chunks() {
            expression.extend(chunk.valid().chars().map(character));
            expression += &each_byte(r"\x", chunk.invalid());
        }
        lines.push(expression);
    }
    lines.join(LINE_BREAK)
}

fn character(character: char) -> String {
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let (text, code) = (character.to_string(), u32::from(character));
    let (plain, in_url) = (each_byte(r"\x", text.as_bytes()), each_byte("%", text.as_bytes()));
    let in_json: String = text.encode_utf16().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let special = match character {
        ' ' => r"|\+|\s+",
        '\t' => r"|\\+t",
        '$' => r"|\$\$",
        '\'' => "|''|&apos;",
        '"' => "|&quot;",
        '&' => "|&amp;",
        '<' => "|&lt;",
        '>' => "|&gt;",
        _ => "",
    };
    format!(r"(?:\\*{plain}|(?i:{in_url}|{in_json}|&#{code};|&#x{code:x};){special})")
}

fn each_byte(prefix: &str, bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{prefix}{byte:02x}")).collect()
}

/// The value inside base64, where it starts `offset` bytes into a group of three. The first and the last digit may
/// share their bits with the bytes around it, so each digit is the class of all that agree on the value's own bits.
fn base64_digits(value: &[u8], offset: usize) -> Vec<String> {
    let digits = alphabet::STANDARD.as_str();
    let between = |filler: u8| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![filler; offset], value, &[filler; 2]].concat());
        encoded.chars().filter_map(|digit| digits.find(digit)).collect::<Vec<usize>>()
    };
    let mut classes = Vec::new();
    for (least, most) in between(0).into_iter().zip(between(u8::MAX)).take(((offset + value.len()) * 8).div_ceil(6)) {
        let foreign_bits = least ^ most;
        if foreign_bits != 0b11_1111 {
            let fitting = digits.char_indices().filter(|(number, _)| number & !foreign_bits == least);
            let class: String = fitting.map(|(_, digit)| digit).collect();
            classes.push(format!("[{}]", class.replace('+', r"+\-").replace('/', "/_")));
        }
    }
    classes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(value: &str, text: &str) -> bool {
        ValueMatcher::any_of(&[value.into()]).unwrap().is_in(text.as_bytes())
    }

    #[test]
    fn a_value_is_found_however_it_is_quoted() {
        for (value, text, expected) in [
            ("old-password", "postgres://app:old-password@db/shop", true),
            ("old-password", "postgres://app:new-password@db/shop", false),
            ("old-password", "OLD-PASSWORD", false),
            ("p@ss/w:rd&1 é", "redis://:p%40ss%2fw%3Ard&1+%C3%A9@db", true),
            (r#"a"b\c<d&é😀"#, r#"{"password": "a\"b\\c\u003cd\u0026\u00e9\ud83d\ude00"}"#, true),
            (r#"a"b\c<d&e"#, r#""{\"password\": \"a\\\"b\\\\c\\u003cd&e\"}""#, true),
            ("it's $ecret", "password: 'it''s\n  $$ecret'", true),
            ("a<b>&\"c\"!!", "<p>a&lt;b&gt;&amp;&quot;c&#34;&#x21;!</p>", true),
            ("a.*b[c]+(d", "axxb c", false),
            ("a.*b[c]+(d", "x a.*b[c]+(d x", true),
            ("pass!word", "pass#word", false),
            ("BEGIN\r\nabc\r\nEND", "key: |\n  BEGIN\n  abc\n  END\n", true),
            ("BEGIN\nabc\nEND", r#"{"key": "BEGIN\nabc\nEND\n"}"#, true),
            ("BEGIN\nabc\nEND", "BEGIN\nabd\nEND", false),
        ] {
            assert_eq!(finds(value, text), expected, "{value} in {text}");
        }
    }

    #[test]
    fn any_bytes_are_found_in_base64_and_one_other_bit_is_not() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let mut bytes = |lengths: std::ops::Range<usize>| {
                (0..random.usize(lengths)).map(|_| random.u8(b'!'..)).collect::<Vec<u8>>()
            };
            let (before, value, after) = (bytes(0..7), bytes(8..20), bytes(0..4));
            let matcher = ValueMatcher::any_of(std::slice::from_ref(&value)).unwrap();
            let mut whole = [&before[..], &value, &after].concat();
            let mut wrapped = BASE64_STANDARD.encode(&whole);
            wrapped.insert(before.len() + 5, '\n');
            for text in [&whole, wrapped.as_bytes(), BASE64_URL_SAFE_NO_PAD.encode(&whole).as_bytes()] {
                assert!(matcher.is_in(text), "{value:?} in {text:?}");
            }
            for (at, bit) in [(before.len(), 0x80), (before.len() + value.len() - 1, 1)] {
                whole[at] ^= bit;
                assert!(!matcher.is_in(BASE64_STANDARD.encode(&whole).as_bytes()), "{value:?} in {whole:?}");
                whole[at] ^= bit;
            }
        }
    }
}
