//! Reads settings, mapping and policy files as people save them.

mod folder;
mod problem;

use std::{borrow::Cow, fs::File, io::Read, path::Path};

pub use folder::Folder;
pub use problem::Problem;
pub(crate) use problem::closest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_saphyr::{Error, UserMessageFormatter};

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;
const MAX_NODES: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) enum ApiVersion {
    #[serde(rename = "operator-reloader.io/v1")]
    V1,
}

pub(super) fn has_known_extension(file: &Path) -> bool {
    file.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub(super) fn read_bytes(file: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        Problem::new(file.display(), format!("cannot read the file: {error}; check its name and permissions"))
    })?;
    Ok(bytes)
}

/// The documents in YAML or JSON text. `origin` names the file.
pub(super) fn documents<T: DeserializeOwned>(bytes: &[u8], origin: &str) -> Result<Vec<T>, Problem> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::new(origin, "the file is larger than the limit of 1 MiB; split it"));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES },
        strict_booleans: true,
    };
    serde_saphyr::from_multiple_with_options(&decode(bytes, origin)?, options)
        .map_err(|error| explain(&error, origin, &format!("{MAX_DEPTH} levels or {MAX_NODES} nodes")))
}

/// Reads UTF-8, or UTF-16 if a byte-order mark says so.
pub(super) fn decode<'a>(bytes: &'a [u8], origin: &str) -> Result<Cow<'a, str>, Problem> {
    let (text, encoding, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if !has_bad_bytes {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
    let message = format!("these bytes are not valid {}; save the file as UTF-8", encoding.name());
    Err(Problem { position: Some((line as u64, column as u64)), ..Problem::new(origin, message) })
}

/// Words a parser's error for the person who wrote the file. `limits` names the size limits of that kind of file.
pub(super) fn explain(error: &Error, origin: &str, limits: &str) -> Problem {
    let advice = |typed: &str, known: &[&str]| match closest(typed, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", known.join(", ")),
    };
    let message = match error.without_snippet() {
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown field {field:?}; {}", advice(field, expected))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value {variant:?}; {}", advice(variant, expected))
        }
        Error::SerdeMissingField { field, .. } => format!("the field `{field}` is missing; add it"),
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected a map of fields here; write each as `name: value`, with a plain space".into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list here; start each entry with `- `".into()
        }
        Error::Message { msg, .. } => msg.clone(),
        Error::Budget { .. } => {
            format!("the file is over the limit of {limits}; simplify or split it")
        }
        other => {
            let cause = serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, other);
            let is_star = matches!(other, Error::UnknownAnchor { .. }) || cause.contains("alias");
            format!(
                "{cause}; {}",
                if is_star { "put a value that starts with `*` in quotes" } else { "correct the YAML there" }
            )
        }
    };
    let problem = Problem::new(origin, message);
    match error.location() {
        Some(location) => problem.at(location),
        None => problem,
    }
}
