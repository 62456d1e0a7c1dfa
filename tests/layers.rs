//! Each module imports only those above it in `docs/architecture.md`, and the core imports nothing that does I/O.
//!
//! The source is read as Rust tokens, so every way to write a path counts, and no comment or string does.

use std::{
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The modules that may talk to a cluster, a terminal or a clock.
const EDGE: [&str; 3] = ["api", "controller", "cli"];
const IO: [&str; 13] = [
    "tokio",
    "hyper",
    "axum",
    "ureq",
    "tower",
    "kube::Client",
    "kube::Api",
    "kube::client",
    "kube::runtime",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::UdpSocket",
    "std::process",
];
/// The commands go by the controller's reports, and work out no state of their own.
const NOT_FOR_COMMANDS: [&str; 3] = ["engine", "decide", "ledger"];

/// Every path in the tokens of the module at `position`, such as `["cli", "scan"]`. Ours start with `crate`.
fn paths(tokens: TokenStream, position: &[String]) -> Vec<String> {
    let (tokens, mut found, mut at) = (Vec::from_iter(tokens), Vec::new(), 0);
    while at < tokens.len() {
        match &tokens[at..] {
            [TokenTree::Ident(word), TokenTree::Ident(name), TokenTree::Group(body), ..] if word == "mod" => {
                found.extend(paths(body.stream(), &[position, &[name.to_string()]].concat()));
                at += 3;
            }
            [TokenTree::Ident(word), TokenTree::Group(_), ..] if word == "pub" => at += 2,
            [TokenTree::Ident(_), ..] => {
                let (written, length) = tree(&tokens[at..]);
                found.extend(written.into_iter().map(|path| absolute(path, position)));
                at += length;
            }
            [TokenTree::Group(group), ..] => {
                found.extend(paths(group.stream(), position));
                at += 1;
            }
            _ => at += 1,
        }
    }
    found
}

/// The paths of the tree that the tokens start with, such as `a::{b, c::*}`, and how many tokens it takes.
fn tree(tokens: &[TokenTree]) -> (Vec<Vec<String>>, usize) {
    let is = |token: &TokenTree, wanted| matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted);
    match tokens {
        [TokenTree::Ident(first), one, two, rest @ ..] if is(one, ':') && is(two, ':') => {
            let (tails, length) = tree(rest);
            (tails.into_iter().map(|tail| [vec![first.to_string()], tail].concat()).collect(), length + 3)
        }
        [TokenTree::Ident(last), ..] => (vec![vec![last.to_string()]], 1),
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inner = Vec::from_iter(group.stream());
            (
                inner
                    .split(|token| is(token, ','))
                    .filter(|it| !it.is_empty())
                    .flat_map(|branch| tree(branch).0)
                    .collect(),
                1,
            )
        }
        _ => (vec![Vec::new()], 0),
    }
}

fn absolute(mut path: Vec<String>, position: &[String]) -> String {
    path.retain(|segment| segment != "self");
    let steps_up = path.iter().take_while(|segment| *segment == "super").count();
    if steps_up > 0 {
        path =
            [&["crate".to_owned()], &position[..position.len().saturating_sub(steps_up)], &path[steps_up..]].concat();
    }
    path.join("::")
}

/// The paths that the module at `position` must not use.
fn offences(source: &str, position: &[String], order: &[&str]) -> Vec<String> {
    let module = position[0].as_str();
    let later = &order[order.iter().position(|known| *known == module).expect("a module of the architecture") + 1..];
    let is_within = |path: &str, root: &str| path == root || path.starts_with(&format!("{root}::"));
    let is_offence = |path: &String| match path.strip_prefix("crate::").and_then(|rest| rest.split("::").next()) {
        // `restart` holds a trial by the controller's own rules.
        Some(_) if module == "cli" && is_within(path, "crate::decide::trial") => false,
        Some(used) => later.contains(&used) || module == "cli" && NOT_FOR_COMMANDS.contains(&used),
        // The whole crate, by a glob or under another name, would hide what is taken from it.
        None => path == "crate" || !EDGE.contains(&module) && IO.iter().any(|root| is_within(path, root)),
    };
    paths(source.parse().expect("Rust"), position).into_iter().filter(is_offence).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn modules_import_only_what_the_architecture_allows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let architecture = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = architecture.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let order: Vec<&str> = table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let mut checked = 0;
    for file in files(&root.join("src")).iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let relative = file.strip_prefix(root.join("src")).unwrap().with_extension("");
        let position: Vec<String> =
            relative.iter().map(|part| part.display().to_string()).filter(|it| it != "mod").collect();
        if !["lib", "main"].contains(&position[0].as_str()) {
            let found = offences(&fs::read_to_string(file).unwrap(), &position, &order);
            assert!(found.is_empty(), "{} uses {found:?}", file.display());
            checked += 1;
        }
    }
    assert!(checked > order.len());
}

#[test]
fn no_way_of_writing_an_import_slips_past() {
    let order = ["model", "decide", "api", "cli"];
    let check = |source, module: &str| offences(source, &[module.into(), "file".into()], &order);
    for source in [
        "use crate::api;",
        "use crate::{model::Key, api};",
        "use crate::{\n model::{A, B},\n api::{self, Api},\n};",
        "use crate :: api as other;",
        "fn f() { g(crate::api::connect()) }",
        "fn f() -> Vec<crate::api::Api> {}",
        "use super::super::api;",
        "mod inner { use super::super::super::api::Api; }",
        "use crate::*;",
        "use crate as root;",
        "use crate::{self as root};",
        "use tokio::time;",
        "use kube::{Client, core};",
        "use std::{fmt, net::TcpStream};",
    ] {
        assert!(!check(source, "decide").is_empty(), "{source}");
    }
    let harmless = "// crate::api\nuse crate::model; pub(crate) const A: &str = \"crate::api\"; mod tests { use super::super::api; }";
    assert_eq!(check(harmless, "decide"), [""; 0]);
    assert_eq!(check("use crate::{api, decide::Step};", "cli"), ["crate::decide::Step"]);
}
