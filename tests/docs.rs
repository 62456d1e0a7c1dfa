//! The docs say what the code does. `UPDATE_DOCS=1` rewrites the generated page.

use std::{collections::BTreeSet, fmt::Write, fs, path::PathBuf, time::Duration};

use operator_reloader::{
    api::metrics::{Metrics, labels, watch_labels},
    cli,
    config::{annotation, mapping::Catalog, settings::Settings},
    index::WatchId,
    model::{GroupKind, ObjectKey, Reason, State},
};

fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", ".github/CONTRIBUTING.md", ".github/SECURITY.md"].map(path);
    docs.filter(|page| page.extension().unwrap() == "md").chain(others).collect()
}

/// The words in backticks under a heading of the reference.
fn terms(heading: &str) -> BTreeSet<String> {
    let reference = read("docs/reference.md");
    let section = reference.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split('`').skip(1).step_by(2).map(Into::into).collect()
}

#[test]
fn the_settings_page_is_generated_from_the_flags() {
    let mut page = String::from(
        "# Settings\n\n<!-- Generated from the flags: UPDATE_DOCS=1 cargo test --test docs -->\n\n\
         A flag wins over its variable, and that over the `--config` file. `--rollout-timeout=5m` is also\n\
         `OPERATOR_RELOADER_ROLLOUT_TIMEOUT=5m`, and `rollout-timeout: 5m` in the file. An unknown name is an error.\n\n\
         `POD_NAME` is the replica's identity in the Lease, so that a restarted container takes over at once, and\n\
         `POD_NAMESPACE` is the default of `--state-namespace`. `run --help` also lists the flags that rename\n\
         Reloader's annotations.\n",
    );
    let (command, mut heading) = (cli::command(), None);
    for flag in command.get_arguments() {
        if flag.is_hide_set() || flag.get_help_heading() == Some("Annotation keys") {
            continue;
        }
        if flag.get_help_heading() != heading {
            heading = flag.get_help_heading();
            write!(page, "\n## {}\n\n| Flag | Default | Meaning |\n|---|---|---|\n", heading.unwrap()).unwrap();
        }
        let choices: Vec<String> = flag.get_possible_values().iter().map(|value| value.get_name().into()).collect();
        let value =
            if choices.is_empty() { flag.get_value_names().unwrap()[0].to_string() } else { choices.join("\\|") };
        let default =
            flag.get_default_values().first().map(|value| format!("`{}`", value.display())).unwrap_or_default();
        writeln!(page, "| `--{}={value}` | {default} | {} |", flag.get_long().unwrap(), flag.get_help().unwrap())
            .unwrap();
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path("docs/settings.md"), &page).unwrap();
    }
    assert_eq!(read("docs/settings.md"), page);
}

#[test]
fn the_reference_has_exactly_the_annotations() {
    let keys = Settings::from_flags([]).unwrap().keys;
    let in_code: BTreeSet<String> = annotation::definitions(&keys).map(|definition| definition.key.into()).collect();
    let documented = ["Opting in", "Steering", "On sources"].into_iter().flat_map(terms);
    assert_eq!(documented.filter(|term| term.contains("reloader.")).collect::<BTreeSet<_>>(), in_code);
}

#[test]
fn troubleshooting_has_exactly_the_reasons_of_each_state() {
    let page = read("docs/troubleshooting.md");
    let reasons = page.split("\n## ").find(|section| section.starts_with("Reasons")).unwrap();
    let mut documented = BTreeSet::new();
    for section in reasons.split("\n### ").skip(1) {
        let (state, text) = section.split_once('\n').unwrap();
        // In a table, only the first cell names reasons.
        for names in text.lines().map(|line| line.trim_start_matches('|').split('|').next().unwrap()) {
            let quoted = names.split('`').skip(1).step_by(2).filter(|term| term.starts_with(char::is_uppercase));
            documented.extend(quoted.map(|reason| format!("{state} {reason}")));
        }
    }
    let in_code = Reason::ALL.iter().filter(|reason| reason.state() != State::Current);
    assert_eq!(documented, in_code.map(|reason| format!("{} {reason}", reason.state())).collect());
}

#[test]
fn the_reference_has_exactly_the_metrics() {
    // A family is served only once it has a series.
    let (metrics, kind) = (Metrics::new(true), GroupKind::new("apps", "Deployment"));
    metrics.count_targets([].into_iter());
    metrics.count_reload(&ObjectKey::new(&kind, "shop", "web"), "done", Some(Duration::ZERO));
    metrics.count_request("get", "GET", "host", "200", Duration::ZERO);
    metrics.watch_up.get_or_create(&watch_labels(&WatchId { kind, namespace: None })).set(1);
    metrics.target_stale.get_or_create(&labels([("any", "label")])).set(1.0);
    metrics.stale_certificate.get_or_create(&labels([])).set(1);
    for family in [&metrics.watch_restarts, &metrics.reloader.errors, &metrics.reloader.events] {
        family.get_or_create(&labels([("any", "label")])).inc();
    }
    let text = metrics.encode();
    let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let served: BTreeSet<String> =
        types.map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" })).collect();
    let is_metric = |term: &String| term.contains("reloader_") || term.starts_with("rest_client_");
    assert_eq!(terms("Metrics").into_iter().filter(is_metric).collect::<BTreeSet<_>>(), served);
}

#[test]
fn the_readme_counts_the_catalog() {
    assert!(read("README.md").contains(&format!("[{} kinds]", Catalog::builtin().iter().count())));
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        Some(title.replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
    };
    let alerts = read("charts/operator-reloader/files/alerts.yaml");
    let runbook: Vec<String> = read("docs/troubleshooting.md").lines().filter_map(anchor).collect();
    for alert in alerts.split("- alert: ").skip(1) {
        assert!(runbook.iter().any(|section| alert.contains(&format!("$RUNBOOK#{section}\n"))), "{alert}");
    }
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || fs::read_to_string(&file).unwrap().lines().filter_map(anchor).any(|found| found == wanted);
            assert!(file.exists() && (wanted.is_empty() || has_anchor()), "{} links to {link}", page.display());
        }
    }
}

#[test]
fn cargo_quick_runs_every_test_that_needs_no_cluster() {
    let aliases = read(".cargo/config.toml");
    for entry in fs::read_dir(path("tests")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() || path.join("main.rs").exists() {
            let flag = format!("--test {}", path.file_stem().unwrap().display());
            assert!(aliases.contains(&flag), "add {flag} to the alias in .cargo/config.toml");
        }
    }
}
