//! Reads mapping and policy files as people save them.

use std::{borrow::Cow, fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use super::{
    document::MappingDocument,
    kind::Mapping,
    problem::{Problem, closest},
};
use crate::config::settings::text;

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;
const MAX_NODES: usize = 50_000;

/// The mappings in one file.
pub fn read(file: &Path) -> Result<Vec<Mapping>, Problem> {
    parse(&read_bytes(file)?, &file.display().to_string())
}

pub(crate) fn has_known_extension(file: &Path) -> bool {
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
pub(crate) fn documents<T: DeserializeOwned>(bytes: &[u8], origin: &str) -> Result<Vec<T>, Problem> {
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

/// The mappings in YAML or JSON text. One bad mapping fails the whole text.
pub fn parse(bytes: &[u8], origin: &str) -> Result<Vec<Mapping>, Problem> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for Spanned { value, referenced, .. } in documents::<Spanned<MappingDocument>>(bytes, origin)? {
        let problem = |message| Problem::new(origin, message).at(referenced);
        let mapping = Mapping::new(value, origin).map_err(problem)?;
        if mappings.iter().any(|earlier| earlier.kind() == mapping.kind()) {
            return Err(problem(format!("{} is mapped twice; put its rules in one mapping", mapping.kind())));
        }
        mappings.push(mapping);
    }
    Ok(mappings)
}

pub(crate) fn decode<'a>(bytes: &'a [u8], origin: &str) -> Result<Cow<'a, str>, Problem> {
    text::decode(bytes).map_err(|bad| Problem { position: Some(bad.position), ..Problem::new(origin, bad.to_string()) })
}

/// Words a parser's error for the person who wrote the file. `limits` names the size limits of that kind of file.
pub(crate) fn explain(error: &Error, origin: &str, limits: &str) -> Problem {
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
