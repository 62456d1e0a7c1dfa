//! Alerts and `--webhook-url`, against receivers that accept, fail, hang and redirect.

use std::time::Duration;

use e2e::controller::Launch;
use e2e::kubelet::BROKEN;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::receiver::{Answer, Post, Receiver, TOKEN};

const INFO: &str = r#"cluster "east" \ 1"#;

fn web(ns: &Namespace) -> Pods {
    ns.apply(secret("db", &[("k", "first-value")]));
    ns.run(deployment("web", 1).auto().uses_secret("db"))
}

fn alerting(ns: &Namespace, url: &str, sink: &str) -> Launch {
    let launch = ns.controller().arg("--log-level=trace").env("ALERT_ON_RELOAD", "true").env("ALERT_SINK", sink);
    launch.env("ALERT_WEBHOOK_URL", &format!(" {url}\n"))
}

/// Checks the envelope of a sink, and returns the message in it.
fn message(sink: &str, post: &Post) -> String {
    assert_eq!(post.method, "POST");
    if sink == "raw" {
        assert!(post.content_type.starts_with("text/plain"), "{post:?}");
        return post.body.clone();
    }
    assert!(post.content_type.starts_with("application/json"), "{post:?}");
    let body = post.json();
    let (message, envelope) = match sink {
        " Slack" => {
            let message = &body["attachments"][0]["text"];
            (
                message,
                json!({"attachments": [{"color": "good", "author_name": "Reloader", "text": message, "fallback": message}]}),
            )
        }
        "teams" => {
            let [card] = items(&body["attachments"]) else { panic!("not one card: {body}") };
            assert_eq!(card["contentType"], "application/vnd.microsoft.card.adaptive");
            assert_eq!(card["content"]["type"], "AdaptiveCard");
            assert_eq!(text(&card["content"]["body"][0]["text"]).replace("**", "*"), body["text"]);
            (&body["text"], json!({"type": "message", "text": body["text"], "attachments": [card]}))
        }
        _ => (&body["text"], json!({"text": body["text"]})),
    };
    assert_eq!(body, envelope);
    text(message).into()
}

fn outlasts_a_failure_and_a_hang(sink: &str) {
    let ns = Namespace::new("alerts");
    let mut pods = web(&ns);
    let receiver = Receiver::start(&[Answer::Fail, Answer::Accept, Answer::Hang]);
    let controller = alerting(&ns, &receiver.url(), sink).env("ALERT_ADDITIONAL_INFO", INFO).start();
    // The posts so far after each reload: a failed one and its repeat; a hanging one; its repeat and the last.
    for (value, posts) in [("second-value", 2), ("third-value", 3), ("fourth-value", 5)] {
        ns.apply(secret("db", &[("k", value)]));
        pods = pods.replaced();
        receiver.received(posts, "web");
    }
    until("three alerts to be sent", || controller.metric("operator_reloader_alerts_total", &["sent"]) == 3.0);

    let names = ["db", "SECRET", &ns.name, "web", "Deployment", &ns.name];
    for post in receiver.posts() {
        let message = message(sink, &post);
        let message = message.strip_prefix(&format!("{INFO} : ")).unwrap_or_else(|| panic!("no prefix: {message}"));
        if sink == "raw" {
            assert!(!message.contains('*') && names.iter().all(|name| message.contains(name)), "{message}");
        } else {
            assert_eq!(message.split('*').skip(1).step_by(2).collect::<Vec<_>>(), names);
        }
        assert!(!message.contains("-value"), "{message}");
    }
    assert!(!controller.log().contains(TOKEN) && !controller.metrics().contains(TOKEN));
    assert!(!json!(controller.launch.state.list("ConfigMap")).to_string().contains(TOKEN));
}

#[test]
fn each_format_is_delivered_through_a_failure_and_a_hang() {
    // Side by side, because each waits for a hanging request to time out.
    std::thread::scope(|scope| {
        for sink in [" Slack", "teams", "gchat", "raw"] {
            scope.spawn(|| outlasts_a_failure_and_a_hang(sink));
        }
    });
}

#[test]
fn many_reloads_reach_a_slack_that_takes_one_post_a_second() {
    let ns = Namespace::new("many-alerts");
    ns.apply(secret("db", &[("k", "1")]));
    let names: Vec<_> = (0..57).map(|number| format!("web-{number}")).collect();
    names.iter().for_each(|name| _ = ns.apply(deployment(name, 0).auto().uses_secret("db")));
    let slack = Receiver::answering("127.0.0.1", |earlier| {
        let is_recent = |post: &Post| post.answer == Answer::Accept && post.arrived.elapsed().as_secs() < 1;
        if earlier.iter().any(is_recent) { Answer::Busy(1) } else { Answer::Accept }
    });
    let controller = alerting(&ns, &slack.url(), "slack").start();

    ns.apply(secret("db", &[("k", "2")]));
    until("every alert to be sent", || {
        assert!(slack.posts().len() <= 12, "{} posts", slack.posts().len());
        controller.metric("operator_reloader_alerts_total", &["sent"]) == 57.0
    });
    let accepted = slack.posts().into_iter().filter(|post| post.answer == Answer::Accept);
    let told: String = accepted.map(|post| text(&post.json()["attachments"][0]["text"]).to_owned()).collect();
    for name in names {
        assert_eq!(told.matches(&format!("*{name}*")).count(), 1, "{name} in {told}");
    }
}

#[test]
fn nothing_is_posted_until_retry_after_is_over() {
    let ns = Namespace::new("retry-after");
    ns.apply(secret("db", &[("k", "1")]));
    ["web", "worker"].iter().for_each(|name| _ = ns.apply(deployment(name, 0).auto().uses_secret("db")));
    let [alerts, webhook] = [(); 2].map(|()| Receiver::start(&[Answer::Busy(4)]));
    let _alerting = alerting(&ns, &alerts.url(), "raw").start();
    let _announcing = ns.controller().instance("second").arg(format!("--webhook-url={}", webhook.url())).start();

    ns.apply(secret("db", &[("k", "2")]));
    for receiver in [alerts, webhook] {
        let posts = receiver.received(2, "");
        assert!(posts[1].arrived - posts[0].arrived >= Duration::from_secs(4), "{posts:?}");
    }
}

#[test]
fn a_webhook_with_an_unknown_certificate_is_explained() {
    let ns = Namespace::new("alert-tls");
    web(&ns);
    let controller = alerting(&ns, &format!("{}/{TOKEN}", ns.cluster.url()), "raw").start();
    ns.apply(secret("db", &[("k", "2")]));
    let line = controller.logged(&["cannot send"]);
    assert!(line.contains("no trusted authority") && line.contains("SSL_CERT_FILE") && !line.contains(TOKEN), "{line}");
}

#[test]
fn a_stalled_reload_alerts_and_a_redirect_is_not_followed() {
    let ns = Namespace::new("stalled-alert");
    web(&ns);
    let receiver = Receiver::start(&[Answer::Redirect]);
    let controller = alerting(&ns, &receiver.url(), "gchat").arg("--rollout-timeout=2s").start();
    ns.apply(secret("db", &[("k", BROKEN)]));
    // `status` works from the controller's settings, which lack the URL.
    controller.state("web", "Stalled");
    for post in receiver.received(2, "web") {
        assert!(post.uri.ends_with(TOKEN) && post.body.to_lowercase().contains("stalled"), "{post:?}");
    }
}

#[test]
fn a_reverted_reload_alerts() {
    let ns = Namespace::new("reverted-alert");
    let kind = OwnerKind::new("alerts.example.com", "Unmapped");
    ns.cluster.operate(kind.clone());
    ns.apply(secret("db", &[("k", "1")]));
    // With OnDelete no pod is replaced in the moment before the operator takes the stamp away.
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    ns.apply(kind.owning("owner", stateful_set("web", 1).auto().uses_secret("db").with(on_delete)));
    ns.running("web", 1);
    let receiver = Receiver::start(&[]);
    let _controller = alerting(&ns, &receiver.url(), "raw").start();
    ns.apply(secret("db", &[("k", "2")]));
    let post = &receiver.received(1, "web")[0];
    assert!(post.body.to_lowercase().contains("reverted"), "{post:?}");
}

#[test]
fn alerts_go_through_the_proxy() {
    let ns = Namespace::new("alert-proxy");
    web(&ns);
    let (proxy, receiver) = (Receiver::start(&[]), Receiver::start(&[]));
    let launch = alerting(&ns, &receiver.url(), "raw");
    let _controller = launch.env("ALERT_WEBHOOK_PROXY", &format!("http://127.0.0.1:{}", proxy.port)).start();
    ns.apply(secret("db", &[("k", "2")]));
    // As a CONNECT or as an absolute URL, the request names the receiver.
    let request = &proxy.received(1, "")[0];
    assert!(request.uri.contains(&format!("127.0.0.1:{}", receiver.port)), "{request:?}");
    assert!(receiver.posts().is_empty());
}

#[test]
fn the_webhook_replaces_reloading_and_is_called_once_for_a_used_source() {
    let ns = Namespace::new("webhook");
    let web = web(&ns);
    ns.apply(deployment("worker", 1).auto().uses_secret("db"));
    ns.apply(secret("unused", &[("k", "1")]));
    let worker = ns.running("worker", 1);
    let receiver = Receiver::start(&[Answer::Fail]);
    let controller = ns.controller().arg("--log-level=trace").arg(format!("--webhook-url={}", receiver.url())).start();

    ns.apply(secret("unused", &[("k", "2")]));
    for (value, posts) in [("2", 2), ("3", 3)] {
        ns.apply(secret("db", &[("k", value)]));
        receiver.received(posts, "");
        controller.state("web", "Current");
        controller.state("worker", "Current");
        assert_eq!(receiver.posts().len(), posts);
    }
    assert!(receiver.posts().iter().all(|post| post.json() == json!({"webhook": "update successful"})));
    assert_eq!(controller.writes(), [""; 0]);
    [web, worker].iter().for_each(Pods::assert_kept);
    assert!(!controller.log().contains(TOKEN));
}

#[test]
fn the_webhook_is_called_for_each_change_of_a_source_that_only_a_second_workload_uses() {
    let ns = Namespace::new("webhook-shards");
    let shards = |_: &Value| ["a", "b"].map(|name| deployment(name, 0).uses_secret(name)).into();
    let kind = OwnerKind { render: shards, ..OwnerKind::new("alerts.example.com", "Sharded") };
    ns.cluster.operate(kind.clone());
    ["a", "b"].iter().for_each(|name| _ = ns.apply(secret(name, &[("k", "0")])));
    ns.apply(kind.named("owner").auto());
    until("both workloads", || ns.list("Deployment").len() == 2);
    let receiver = Receiver::start(&[]);
    let launch = ns.controller().mapping("sharded.yaml", kind.mapping());
    let controller = launch.arg(format!("--webhook-url={}", receiver.url())).start();
    controller.recorded("b");

    for changes in 1..=3 {
        ns.apply(secret("b", &[("k", &changes.to_string())]));
        assert_eq!(receiver.received(changes, "").len(), changes);
    }
}
