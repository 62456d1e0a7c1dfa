//! The syntax of single settings, which is Reloader's wherever it has the same flag.

use std::{
    ffi::OsStr,
    net::{Ipv6Addr, SocketAddr},
    time::Duration,
};

use clap::{builder::TypedValueParser, error::ErrorKind};
use tracing::Level;

use crate::model::{is_annotation_key, parse_duration};

/// One occurrence of a repeatable, comma-separated flag.
#[derive(Clone, Debug)]
pub struct List(Vec<String>);

impl List {
    pub fn items(lists: &[Self]) -> impl Iterator<Item = &str> {
        lists.iter().flat_map(|list| &list.0).map(String::as_str)
    }

    pub fn has(lists: &[Self], item: &str) -> bool {
        Self::items(lists).any(|listed| listed == item)
    }
}

/// Reloader's chart wraps lists in literal double quotes, and YAML's blocks have line ends. No name can contain either.
pub fn list(text: &str) -> Result<List, String> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace()).map(|item| item.trim_matches('"'));
    Ok(List(items.filter(|item| !item.is_empty()).map(Into::into).collect()))
}

pub fn namespaces(text: &str) -> Result<List, String> {
    list(text)?.0.iter().map(|item| name(item)).collect::<Result<_, _>>().map(List)
}

pub fn one_of(known: &'static [&'static str]) -> impl Fn(&str) -> Result<List, String> + Clone {
    move |text| {
        let items = list(&text.to_lowercase())?;
        match items.0.iter().find(|item| !known.contains(&item.as_str())) {
            Some(item) => Err(format!("{item:?} is unknown; use {}", known.join(" or "))),
            None => Ok(items),
        }
    }
}

pub fn name(text: &str) -> Result<String, String> {
    let allowed = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if allowed && (1..=63).contains(&text.len()) && !text.starts_with('-') && !text.ends_with('-') {
        return Ok(text.into());
    }
    Err(format!("{text:?} is no valid name; use up to 63 lower-case letters, digits and inner hyphens"))
}

pub fn key(text: &str) -> Result<String, String> {
    if is_annotation_key(text) {
        return Ok(text.into());
    }
    Err("not a valid key; write it like example.com/name".into())
}

pub fn period(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() { Err("must be longer than zero".into()) } else { Ok(duration) }
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

pub fn only_true(text: &str) -> Result<bool, String> {
    Ok(text == "true")
}

pub fn level(text: &str) -> Result<Level, String> {
    match text.to_lowercase().as_str() {
        "trace" => Ok(Level::TRACE),
        "debug" => Ok(Level::DEBUG),
        "info" | "" => Ok(Level::INFO),
        "warn" | "warning" => Ok(Level::WARN),
        "error" | "fatal" | "panic" => Ok(Level::ERROR),
        _ => Err("use trace, debug, info, warning or error".into()),
    }
}

/// A bare port means every interface, IPv6 included.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        Err(_) => {
            text.replace("localhost", "127.0.0.1").parse().map_err(|_| "write it like :9090 or 127.0.0.1:9090".into())
        }
    }
}

/// A webhook's address. It usually holds a token, so it never prints, not even in a parse error.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[debug("<url>")]
pub struct Url(String);

impl Url {
    /// `None` when the setting was given empty, as charts do.
    pub fn reveal(url: &Option<Self>) -> Option<&str> {
        url.as_ref().map(|url| url.0.as_str()).filter(|url| !url.is_empty())
    }
}

#[derive(Clone)]
pub struct UrlParser;

impl TypedValueParser for UrlParser {
    type Value = Url;

    fn parse_ref(&self, _: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<Url, clap::Error> {
        let text = value.to_string_lossy().trim().to_owned();
        let usable = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        if text.is_empty() || text.parse().is_ok_and(usable) {
            return Ok(Url(text));
        }
        let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
        Err(clap::Error::raw(
            ErrorKind::ValueValidation,
            format!("--{flag} is no URL; start it with http:// or https://\n"),
        ))
    }
}
