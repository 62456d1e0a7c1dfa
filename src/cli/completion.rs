//! Completion. A shell's script knows the commands and flags, and asks us for the names in the cluster. kubectl asks
//! us for everything.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;

use super::{
    flags::Namespaces,
    kube_context::KubeContext,
    state::{
        installed::Installed,
        live_objects::{LiveObjects, Purpose},
    },
    subject::TypedName,
};
use crate::{
    api::Detail,
    config::settings::Settings,
    index::{Headed, WatchId, namespace_kind},
    model::{GroupKind, SourceKind},
};

/// The hidden first argument with which a script asks for names.
pub const ASK: &str = "__complete";
/// How long someone who has pressed Tab may be kept waiting.
const PATIENCE: Duration = Duration::from_secs(3);

const BASH: &str = r#"
_operator-reloader_names() {
    COMPREPLY=($("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null))
    [ ${#COMPREPLY[@]} -gt 0 ] || _operator__reloader "$@"
}
complete -o bashdefault -o default -F _operator-reloader_names operator-reloader
"#;
const ZSH: &str = r#"
_operator-reloader_names() {
    local -a names=(${(f)"$($words[1] __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a names || _operator-reloader "$@"
}
compdef _operator-reloader_names operator-reloader
"#;
const FISH: &str = r#"
complete -c operator-reloader -a '(operator-reloader __complete (commandline -opc)[2..] (commandline -ct) 2>/dev/null)'
"#;

pub fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::command(), env!("CARGO_PKG_NAME"), &mut script);
    let names = match shell {
        Shell::Bash => BASH,
        Shell::Zsh => ZSH,
        Shell::Fish => FISH,
        _ => "",
    };
    // For bash, clap_complete 4.6 spells the hyphen of our name in two ways, so that no subcommand's case matches.
    String::from_utf8_lossy(&script).replace("operator__subcmd__reloader", "operator__reloader") + names
}

/// A command line, up to the word that is being typed.
struct Typed<'a> {
    command: &'a Command,
    /// The flag whose value comes next.
    open_flag: Option<&'a Arg>,
    /// The flags that choose the cluster, as `--flag=value`.
    cluster_flags: Vec<String>,
    within: Namespaces,
    word: &'a str,
}

/// The names in the cluster that can stand for the last of these words, one a line.
pub async fn for_shell(words: &[String]) -> String {
    let definition = built();
    Typed::read(&definition, words).names().await.iter().map(|name| format!("{name}\n")).collect()
}

/// The same with the commands, flags and values too, and kubectl's closing line, which says whether to offer files.
pub async fn for_kubectl(words: &[String]) -> String {
    let definition = built();
    let typed = Typed::read(&definition, words);
    let all: String = typed.names().await.into_iter().chain(typed.keywords()).map(|word| word + "\n").collect();
    format!("{all}:{}\n", if all.is_empty() { 0 } else { 4 })
}

/// Only once it is built does each command have the shared flags.
fn built() -> Command {
    let mut definition = super::command();
    definition.build();
    definition
}

impl<'a> Typed<'a> {
    fn read(definition: &'a Command, words: &'a [String]) -> Self {
        let (word, earlier) = words.split_last().map_or(("", words), |(word, earlier)| (word, earlier));
        let mut typed = Self {
            command: definition,
            open_flag: None,
            cluster_flags: Vec::new(),
            within: Namespaces::default(),
            word,
        };
        // bash makes a word of the `=` after a flag.
        for word in earlier.iter().filter(|word| *word != "=") {
            typed.take(word);
        }
        typed
    }

    fn take(&mut self, word: &'a str) {
        if let Some(flag) = self.open_flag.take() {
            if flag.get_id() == "namespace" {
                self.within.namespace = Some(word.into());
            } else if let Some(long) = flag.get_long()
                && flag.is_global_set()
            {
                self.cluster_flags.push(format!("--{long}={word}"));
            }
        } else if word.starts_with('-')
            && let Some((flag, value)) = word.split_once('=')
        {
            self.take(flag);
            self.take(value);
        } else if let Some(flag) = self.command.get_arguments().find(|arg| spellings(arg).any(|its| its == word)) {
            self.within.all |= flag.get_id() == "all";
            self.open_flag = flag.get_action().takes_values().then_some(flag);
        } else if let Some(command) = self.command.find_subcommand(word) {
            self.command = command;
        }
    }

    /// The argument that the word is a value of.
    fn argument(&self) -> Option<&'a Arg> {
        if self.word.starts_with('-') { None } else { self.open_flag.or(self.command.get_positionals().next()) }
    }

    fn keywords(&self) -> Vec<String> {
        let mut keywords: Vec<String> = match self.argument() {
            Some(argument) => argument.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
            None if self.word.starts_with('-') => {
                self.command.get_arguments().filter(|arg| !arg.is_hide_set()).flat_map(spellings).collect()
            }
            None => {
                self.command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().into()).collect()
            }
        };
        keywords.retain(|keyword| keyword.starts_with(self.word));
        keywords
    }

    /// A cluster that does not answer has no names. An error would only garble the prompt.
    async fn names(&self) -> BTreeSet<String> {
        let mut names = tokio::time::timeout(PATIENCE, self.ask()).await.ok().and_then(Result::ok).unwrap_or_default();
        names.retain(|name| name.starts_with(self.word));
        names
    }

    async fn ask(&self) -> Result<BTreeSet<String>> {
        let id = self.argument().map_or("", |argument| argument.get_id().as_str());
        if !["namespace", "state_namespace", "objects"].contains(&id) {
            return Ok(BTreeSet::new());
        }
        let settings = Settings::from_flags(self.cluster_flags.iter().map(String::as_str))?;
        let within = Namespaces { all: self.within.all || id != "objects", ..self.within.clone() };
        let context = KubeContext::connect(&settings.common, &within).await?;
        if id == "objects" { self.objects(context, settings).await } else { namespaces(&context).await }
    }

    /// Each as `kind/name`, with the kind spelt as it has been typed.
    async fn objects(&self, context: KubeContext, settings: Settings) -> Result<BTreeSet<String>> {
        let live_objects = LiveObjects::whole(&Installed::local(context.clone(), settings), Purpose::States).await?;
        let (index, mut names) = (live_objects.cluster().index, BTreeSet::new());
        let typed_kind = self.word.split_once('/').map(|(kind, _)| kind);
        let example = typed_kind.map(|kind| TypedName::parse(&format!("{kind}/name"))).transpose()?;
        let spelt = |kind: &GroupKind| match typed_kind.zip(example.as_ref()) {
            Some((typed, example)) if example.denotes(kind, &context.api) => typed.to_owned(),
            _ => kind.kind.to_lowercase(),
        };
        // Only a source can be named with -A.
        if !self.within.all {
            names.extend(index.objects().map(|object| format!("{}/{}", spelt(&object.key.kind), object.key.name)));
        }
        for kind in SourceKind::ALL {
            let (prefix, namespaces) = (spelt(&kind.group_kind()), index.source_namespaces(kind));
            let all = namespaces.flat_map(|namespace| index.source_names(namespace, kind));
            names.extend(all.map(|name| format!("{prefix}/{name}")));
        }
        Ok(names)
    }
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    flag.get_long().map(|long| format!("--{long}")).into_iter().chain(flag.get_short().map(|short| format!("-{short}")))
}

async fn namespaces(context: &KubeContext) -> Result<BTreeSet<String>> {
    let (id, mut names) = (WatchId { kind: namespace_kind(), namespace: None }, BTreeSet::new());
    context.api.serves(&id.kind, None).await?;
    let add = |json: &[u8]| serde_json::from_slice::<Headed>(json).map(|found| _ = names.insert(found.metadata.name));
    context.api.list_once(&id, None, Detail::Metadata, add).await?;
    Ok(names)
}
