//! The alert rules and the dashboard's queries, under promtool.

use std::process::Command;

use e2e::chart;
use e2e::prelude::*;

/// Runs promtool in a folder that holds `files`.
fn promtool(args: &[&str], files: &[(&str, &Value)]) {
    let folder = e2e::process::scratch();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    Command::new(e2e::path_from_env("E2E_PROMTOOL").unwrap()).current_dir(folder.path()).args(args).run().ok();
}

/// An alert, the series of two replicas with one sample a minute, and whether it fires after 20 minutes.
type Case = (&'static str, &'static [(&'static str, &'static str)], bool);

const LEADS: (&str, &str) = (r#"leader{pod="a","#, "1x20");
const STANDS_BY: (&str, &str) = (r#"leader{pod="b","#, "0x20");
const CASES: &[Case] = &[
    ("PodsStale", &[(r#"target_stale_seconds{state="Held",reason="Hold","#, "3000+60x20")], true),
    ("PodsStale", &[(r#"target_stale_seconds{state="Held",reason="Hold","#, "0+60x20")], false),
    ("StaleCertificateExpiring", &[("stale_certificate_expiry_timestamp_seconds{", "500000x20")], true),
    ("StaleCertificateExpiring", &[("stale_certificate_expiry_timestamp_seconds{", "700000x20")], false),
    ("StaleCertificateExpiring", &[], false),
    ("ReloadReverted", &[(r#"target_stale_seconds{state="Reverted",reason="StampRemoved","#, "1x20")], true),
    ("ReloadReverted", &[(r#"target_stale_seconds{state="Reverted",reason="StampRemoved","#, "1x10 stale")], false),
    ("ReloadFailing", &[(r#"target_stale_seconds{state="Failed",reason="NoRule","#, "1x20")], true),
    ("ReloadFailing", &[(r#"target_stale_seconds{state="Stalled",reason="StalePods","#, "1x20")], true),
    ("ReloadFailing", &[(r#"target_stale_seconds{state="Stalled",reason="PodsFailing","#, "_x17 0x3")], true),
    ("PodsStale", &[(r#"target_stale_seconds{state="Unknown",reason="Unverified","#, "9000x20")], false),
    ("ReloadFailing", &[(r#"target_stale_seconds{state="Rolling",reason="Stamped","#, "1x20")], false),
    ("ChangeHeld", &[(r#"target_stale_seconds{state="Held",reason="Halted","#, "_x17 0x3")], true),
    ("ChangeHeld", &[(r#"target_stale_seconds{state="Held",reason="Unproven","#, "_x17 0x3")], true),
    ("ChangeHeld", &[(r#"target_stale_seconds{state="Pending",reason="Canary","#, "1x20")], false),
    ("ChangeHeld", &[(r#"target_stale_seconds{state="Held",reason="Window","#, "1x20")], false),
    ("SourceFlapping", &[(r#"target_stale_seconds{state="Held",reason="Flapping","#, "1x9 stale 1x9")], true),
    ("SourceFlapping", &[(r#"target_stale_seconds{state="Held",reason="Flapping","#, "_x10 1 stale")], false),
    ("SourceFlapping", &[(r#"target_stale_seconds{state="Held",reason="Window","#, "1x20")], false),
    ("NoLeader", &[STANDS_BY], true),
    ("NoLeader", &[], true),
    ("NoLeader", &[LEADS, STANDS_BY], false),
    ("NoLeader", &[(LEADS.0, "1x17 0x2"), (STANDS_BY.0, "0x19 1")], false),
    ("WatchDown", &[(r#"watch_up{kind="Secret","#, "0x20"), (r#"watch_up{kind="ConfigMap","#, "1x20")], true),
    ("WatchDown", &[(r#"watch_up{kind="Secret","#, "1x17 0x2")], false),
    ("LedgerNotWritable", &[LEADS, (r#"ledger_writable{pod="a","#, "0x20")], true),
    ("LedgerNotWritable", &[LEADS, STANDS_BY, (r#"ledger_writable{pod="b","#, "0x20")], false),
    ("MappingInvalid", &[("mapping_errors{", "2x20")], true),
    ("MappingInvalid", &[("mapping_errors{", "0x20")], false),
];

#[test]
#[cfg_attr(not(e2e_promtool), ignore = "needs E2E_PROMTOOL")]
fn each_alert_fires_when_it_should_and_only_then() {
    let objects = chart::render("operator-reloader", "home", &json!({"prometheusRule": {"enabled": true}}));
    let rules = &chart::only(&objects, "PrometheusRule")["spec"];
    for rule in items(&rules["groups"][0]["rules"]) {
        let name = text(&rule["alert"]).trim_start_matches("OperatorReloader");
        assert!(CASES.iter().any(|case| case.0 == name && case.2), "no case fires {name}");
    }
    let test = |(alert, series, fires): &Case| {
        let input = |(start, values): &(&str, &str)| json!({"series": format!(r#"operator_reloader_{start}namespace="shop",job="home/operator-reloader"}}"#), "values": values});
        let is_about_a_target = series.iter().any(|(start, _)| start.starts_with("target_"));
        let team = if is_about_a_target { r#",namespace="shop""# } else { "" };
        let firing =
            format!(r#"ALERTS{{alertname="OperatorReloader{alert}",alertstate="firing",severity="warning"{team}}}"#);
        let expected = json!([{"labels": "{}", "value": u8::from(*fires)}]);
        json!({
            "name": format!("{alert} {series:?}"),
            "interval": "1m",
            "input_series": series.iter().map(input).collect::<Value>(),
            "promql_expr_test": [{"expr": format!("count({firing}) or vector(0)"), "eval_time": "20m", "exp_samples": expected}],
        })
    };
    let tests = json!({"rule_files": ["rules.json"], "tests": CASES.iter().map(test).collect::<Value>()});
    promtool(&["test", "rules", "tests.json"], &[("rules.json", rules), ("tests.json", &tests)]);
}

#[test]
#[cfg_attr(not(e2e_promtool), ignore = "needs E2E_PROMTOOL")]
fn the_queries_of_the_dashboard_parse() {
    let record = |(index, query)| json!({"record": format!("query_{index}"), "expr": query});
    let rules: Value = chart::dashboard_queries().into_iter().enumerate().map(record).collect();
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    promtool(&["check", "rules", "rules.json"], &[("rules.json", &file)]);
}

#[test]
fn an_alert_links_to_a_runbook_only_if_there_is_one() {
    let links = |url: &str| {
        let objects = chart::render("test", "home", &json!({"prometheusRule": {"enabled": true, "runbookUrl": url}}));
        let rules = items(&chart::only(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"]);
        rules.iter().map(|rule| rule["annotations"]["runbook_url"].clone()).collect::<Vec<_>>()
    };
    assert!(links("").iter().all(Value::is_null));
    assert!(links("https://example.com/help").iter().all(|link| text(link).starts_with("https://example.com/help#")));
}
