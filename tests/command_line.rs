//! What the binary does without a cluster.

use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_operator-reloader");

fn run(program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> (bool, String) {
    let output = Command::new(program).args(args).env_clear().output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn help_has_examples_and_no_colour_in_a_pipe() {
    for args in
        [&["--help"][..], &["status", "--help"], &["explain", "--help"], &["restart", "--help"], &["scan", "--help"]]
    {
        let (ok, help) = run(BINARY, args);
        assert!(ok && help.contains("Examples:") && !help.contains('\u{1b}'), "{help}");
    }
}

#[test]
fn the_shared_flags_are_listed_in_one_place() {
    for args in [&["status", "--help"][..], &["mappings", "list", "--help"]] {
        let help = run(BINARY, args).1;
        assert!(!help.contains("--kubeconfig") && help.contains("`operator-reloader options`"), "{help}");
    }
    let (ok, shared) = run(BINARY, &["options"]);
    assert!(ok && shared.lines().filter(|line| line.trim_start().starts_with("--")).count() == 11, "{shared}");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let (ok, script) = run(BINARY, &["completions", shell]);
        assert!(ok && script.contains("explain") && script.contains("all-namespaces"), "{shell}");
    }
}

#[test]
fn bash_completes_at_every_depth() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(operator-reloader "$@") COMP_CWORD=$#
        function=$(complete -p operator-reloader) && function=${function##*-F }
        ${function%% *} operator-reloader "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}""#;
    for (words, expected) in [
        ("ex", "explain"),
        ("status --wa", "--watch --wait"),
        ("mappings ch", "check"),
        ("mappings check --cr", "--crds"),
    ] {
        let args: Vec<&str> = ["-c", script, BINARY].into_iter().chain(words.split(' ')).collect();
        assert_eq!(run("bash", &args), (true, format!("{expected}\n")), "{words}");
    }
}

#[test]
fn as_a_kubectl_plugin_it_never_runs_the_controller() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-reloader");
    std::os::unix::fs::symlink(BINARY, &plugin).unwrap();
    for args in [&[][..], &["--delay=1s"]] {
        let (ok, text) = run(&plugin, args);
        assert!(!ok && text.contains("Usage: kubectl reloader"), "{text}");
    }
    for args in [&["--help"][..], &["status", "--help"], &["status", "--disabled-operators=none"]] {
        let text = run(&plugin, args).1;
        assert!(text.contains("kubectl reloader ") && !text.contains("operator-reloader "), "{text}");
    }
    assert!(run(&plugin, &["mappings", "list"]).1.contains("Prometheus"));
}

#[test]
fn a_flag_counts_before_and_after_a_command() {
    for args in [["--kubeconfig=/absent", "status"], ["status", "--kubeconfig=/absent"]] {
        let (ok, text) = run(BINARY, &args);
        assert!(!ok && text.starts_with("error: cannot use the kubeconfig /absent"), "{text}");
    }
}

#[test]
fn an_unreachable_server_gets_one_message() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let content = serde_json::json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{closed}")}}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
    });
    std::fs::write(&kubeconfig, content.to_string()).unwrap();
    let flag = format!("--kubeconfig={}", kubeconfig.path().display());
    for args in [&["scan", &flag][..], &["restart", "deploy/web", &flag]] {
        let (ok, text) = run(BINARY, args);
        assert!(!ok && text.lines().count() == 1 && text.contains("cannot reach"), "{text}");
        assert!(text.contains(&closed.to_string()), "{text}");
    }
}

#[test]
fn no_argument_prints_the_help_outside_a_pod_and_starts_the_controller_in_one() {
    let (ok, help) = run(BINARY, &[]);
    assert!(ok && help == run(BINARY, &["--help"]).1 && help.lines().count() < 30, "{help}");
    for command in ["scan", "restart", "status", "explain", "run", "mappings", "completions"] {
        assert!(help.contains(&format!("\n  {command} ")) && help.contains(&format!("  operator-reloader {command} ")));
    }
    let mut in_pod = Command::new(BINARY);
    in_pod.env_clear().env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBECONFIG", "/absent");
    let said = String::from_utf8(in_pod.output().unwrap().stderr).unwrap();
    assert!(said.contains("ERROR") && said.contains("no usable kubeconfig"), "{said}");
}

#[test]
fn the_controller_takes_its_flags_with_or_without_run() {
    let (absent, alerts) = ("--kubeconfig=/absent", "--alert-on-reload");
    for (args, words) in [
        (&[absent][..], "cannot use the kubeconfig /absent"),
        (&["run", absent], "cannot use the kubeconfig /absent"),
        (&[absent, "run", "--auto-annotation=a/b", "--enable-ha"], "cannot use the kubeconfig /absent"),
        (&[alerts, "run", absent], "nowhere to go"),
        (&["run", absent, alerts], "nowhere to go"),
    ] {
        let (ok, text) = run(BINARY, args);
        assert!(!ok && text.contains(words), "{args:?}: {text}");
    }
    let [short, long] = ["-h", "--help"].map(|flag| run(BINARY, &["run", flag]).1);
    assert!(short.contains("--delay") && !short.contains("--auto-annotation"), "{short}");
    assert!(long.contains("--auto-annotation") && !long.contains("--enable-ha"), "{long}");
}

#[test]
fn every_command_takes_every_format() {
    for command in ["scan", "status", "explain deploy/web", "history", "check", "mappings list", "mappings rbac"] {
        for format in ["text", "wide", "json", "yaml"] {
            let args: Vec<&str> = command.split(' ').chain(["--kubeconfig=/absent", "-o", format]).collect();
            let (ok, text) = run(BINARY, &args);
            assert!(ok || text.starts_with("error: cannot use the kubeconfig"), "{args:?}: {text}");
        }
    }
}

#[test]
fn a_selection_is_checked_before_the_cluster_is_asked() {
    for (line, words) in [
        ("restart", "required arguments"),
        ("explain", "required arguments"),
        ("hold", "required arguments"),
        ("resume", "required arguments"),
        ("accept", "cannot use the kubeconfig"),
        ("restart -l team=a", "cannot use the kubeconfig"),
        ("scan deploy/web -l team=a", "cannot be used with"),
        ("status -A -n shop", "cannot be used with"),
        ("status --wait --watch", "cannot be used with"),
        ("status web", "is not KIND/NAME"),
    ] {
        let (ok, text) = run(BINARY, &line.split(' ').chain(["--kubeconfig=/absent"]).collect::<Vec<_>>());
        assert!(!ok && text.contains(words), "{line}: {text}");
    }
}
