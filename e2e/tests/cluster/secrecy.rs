//! A Secret's value leaves no trace in anything that the controller says or stores.

use base64::prelude::*;
use e2e::prelude::*;
use sha1::Digest;

use crate::old_value::old_value_file;

const KEY: &str = "password";
const MARKERS: [&str; 2] = ["marker-before-7c1f09d2e4b8a6", "marker-after-35e0b9c7d1f4a2"];

/// The value plain, as bytes in a debug print, in base64 at each alignment, and under the usual plain hashes.
fn disguises(value: &str) -> Vec<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let mut found =
        vec![value.to_owned(), hex(value.as_bytes()), format!("{:?}", value.as_bytes()).replace(['[', ']'], "")];
    found.extend((0..3).map(|skip| BASE64_STANDARD.encode(&value[skip..skip + 21])));
    for input in [value.to_owned(), format!("{KEY}={value}"), BASE64_STANDARD.encode(value)] {
        for hash in [sha1::Sha1::digest(&input).to_vec(), sha2::Sha256::digest(&input).to_vec()] {
            // A digest may be stored cut short.
            found.extend([hex(&hash[..6]), BASE64_STANDARD.encode(&hash[..6]), BASE64_URL_SAFE.encode(&hash[..6])]);
        }
    }
    found
}

fn leak(content: &str) -> Option<String> {
    MARKERS.iter().flat_map(|marker| disguises(marker)).find(|disguise| content.contains(disguise))
}

#[test]
fn a_secret_value_appears_nowhere() {
    let ns = Namespace::new("secrecy");
    let write = |value: &str| {
        let plain = object("v1", "Secret", "db").with(json!({"stringData": {KEY: value}}));
        ns.apply(
            secret("db", &[(KEY, value)])
                .annotated("kubectl.kubernetes.io/last-applied-configuration", &plain.to_string()),
        )
    };
    assert!(leak(&write(MARKERS[0])["data"].to_string()).is_some(), "the search must find a real leak");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.run(deployment("held", 1).auto().annotated("operator-reloader.io/hold", "true").uses_secret_key("db", KEY));
    let controller = ns.controller().arg("--log-level=trace").start();
    let first_ledger = json!(controller.ledger());

    write(MARKERS[1]);
    pods.replaced();
    ns.event("web", "Reloaded", "");
    ns.event("held", "ReloadHeld", "");

    // The old value stays in a copy, and a search for it reads both values.
    ns.apply(config_map("copy", &[("url", &format!("postgres://app:{}@db", MARKERS[0]))]));
    let file = old_value_file(MARKERS[0]);
    let search = |format: &str| {
        let flags = ["--old-value-file", file.path().to_str().unwrap(), "-o", format];
        let said = controller.cli(&[&["scan", "secret/db"], &flags[..]].concat()).failed();
        assert!(said.contains("holds the old value in url"), "{said}");
        said
    };
    let state = ["ConfigMap", "Secret", "Lease"].map(|kind| controller.launch.state.list(kind));
    let places = [
        ("log", controller.log()),
        ("metrics", controller.metrics()),
        ("Events", json!(ns.list("Event")).to_string()),
        ("workloads", json!([ns.list("Deployment"), ns.list("Pod")]).to_string()),
        ("state", json!([first_ledger, state]).to_string()),
        ("status", controller.cli(&["status", "-o", "json"]).stdout),
        ("search", search("wide") + &search("json")),
        ("mistake", controller.cli(&["scan", "--old-value-file", MARKERS[0]]).failed() + &search("yaml")),
        ("explanation", controller.cli(&["explain", "deployment/held"]).stdout),
    ];
    for (place, content) in places {
        assert!(content.len() > 100, "nothing to search in the {place}: {content}");
        assert_eq!(leak(&content), None, "in the {place}");
    }
}
