//! The words of an alert, and the body that each service wants around them.

use serde_json::{Value, json};

use super::endpoint::Post;
use crate::{
    decide::MilestoneKind,
    engine::{EventKind, Notice},
    model::{ObjectKey, listed},
};

/// Bytes of text in one post. Every chat service shows this many in full.
const LONGEST_POST: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    Slack,
    Teams,
    GoogleChat,
    Raw,
}

pub struct Alert {
    pub object: ObjectKey,
    is_success: bool,
    text: String,
}

impl Sink {
    pub fn named(name: &str) -> Self {
        match name.trim().to_lowercase().as_str() {
            "slack" => Self::Slack,
            "teams" => Self::Teams,
            "gchat" => Self::GoogleChat,
            _ => Self::Raw,
        }
    }

    pub fn is_chat(self) -> bool {
        self != Self::Raw
    }

    /// `None` for a notice that is worth no alert.
    pub fn alert(self, notice: &Notice, prefix: &str) -> Option<Alert> {
        let bold = |text: &str| if self.is_chat() { format!("*{}*", self.plain(text)) } else { text.into() };
        let thing = |name: &str, kind: &str, namespace: &str| {
            format!("{} of type {} in namespace {}", bold(name), bold(kind), bold(namespace))
        };
        let Notice { object, status, kind, causes, .. } = notice;
        let target = thing(&object.name, &object.kind.kind, &object.namespace);
        let outcome = match kind {
            EventKind::Milestone(MilestoneKind::Done(_)) => format!("Hence reloaded {target}"),
            EventKind::Milestone(MilestoneKind::Stalled) => {
                format!("The reload of {target} stalled: {}", self.plain(&status.message))
            }
            EventKind::Milestone(MilestoneKind::Reverted) => {
                format!("The reload of {target} was reverted: {}", self.plain(&status.message))
            }
            _ => return None,
        };
        let sources = causes
            .iter()
            .map(|cause| thing(&cause.source.name, &cause.source.kind.as_str().to_uppercase(), &cause.namespace));
        Some(Alert {
            object: object.clone(),
            is_success: matches!(kind, EventKind::Milestone(MilestoneKind::Done(_))),
            text: format!("{prefix}Reloader detected changes in {}. {outcome}", listed(sources)),
        })
    }

    /// In a chat, `<…>` mentions people, `[…](…)` links, and `*` would end the emphasis.
    fn plain(self, text: &str) -> String {
        let brackets: &[(&str, &str)] = match self {
            Self::Raw => return text.into(),
            // Google Chat has no escapes, and would show an entity as it is written.
            Self::GoogleChat => &[("<", "‹"), (">", "›")],
            Self::Slack | Self::Teams => &[("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")],
        };
        brackets.iter().chain(&[("*", "∗"), ("](", "] (")]).fold(text.into(), |text, (from, to)| text.replace(from, to))
    }

    /// How many of these go into the next post. A program at a raw webhook expects one.
    pub fn fitting(self, alerts: &[Alert]) -> usize {
        let sizes = alerts.iter().scan(0, |size, alert| {
            *size += alert.text.len() + 1;
            Some(*size)
        });
        sizes.take_while(|size| self.is_chat() && *size <= LONGEST_POST).count().max(1)
    }

    pub fn post(self, alerts: &[Alert]) -> Post {
        let text = lines(alerts.iter());
        Post::json(&match self {
            Self::Raw => return Post { content_type: "text/plain", body: text },
            Self::GoogleChat => json!({"text": text}),
            // A notification shows only the `fallback`.
            Self::Slack => {
                let attachments = [("danger", false), ("good", true)].into_iter().filter_map(|(color, is_success)| {
                    let text = lines(alerts.iter().filter(|alert| alert.is_success == is_success));
                    (!text.is_empty())
                        .then(|| json!({"color": color, "author_name": "Reloader", "text": text, "fallback": text}))
                });
                json!({"attachments": attachments.collect::<Value>()})
            }
            // A workflow shows only the card. `text` is for receivers that read Reloader's body.
            Self::Teams => json!({"type": "message", "text": text, "attachments": [adaptive_card(alerts)]}),
        })
    }
}

fn lines<'a>(alerts: impl Iterator<Item = &'a Alert>) -> String {
    alerts.map(|alert| alert.text.as_str()).collect::<Vec<_>>().join("\n")
}

fn adaptive_card(alerts: &[Alert]) -> Value {
    let block = |alert: &Alert| {
        let color = if alert.is_success { "Default" } else { "Attention" };
        json!({"type": "TextBlock", "text": alert.text.replace('*', "**"), "color": color, "wrap": true})
    };
    json!({
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": null,
        "content": {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "msteams": {"width": "Full"},
            "body": alerts.iter().map(block).collect::<Value>(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GroupKind, Reason, SourceRef, Status};

    fn alert(sink: Sink, step: MilestoneKind, message: &str) -> Alert {
        let notice = Notice {
            object: ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web"),
            uid: "u".into(),
            kind: EventKind::Milestone(step),
            status: Status::new(Reason::StampRemoved, message),
            causes: vec!["Secret/db".parse::<SourceRef>().unwrap().within(&"shop".into())],
        };
        sink.alert(&notice, "").unwrap()
    }

    #[test]
    fn users_text_cannot_mention_link_or_format() {
        assert_eq!(
            alert(Sink::named(" Teams"), MilestoneKind::Reverted, "by \"<!channel> *x* [a](b)\"").text,
            "Reloader detected changes in *db* of type *SECRET* in namespace *shop*. The reload of *web* of type \
             *Deployment* in namespace *shop* was reverted: by \"&lt;!channel&gt; ∗x∗ [a] (b)\""
        );
    }

    #[test]
    fn google_chat_gets_no_entity_and_no_mention() {
        let text = alert(Sink::GoogleChat, MilestoneKind::Stalled, "a && b by <users/all>").text;
        assert!(text.ends_with("stalled: a && b by ‹users/all›"), "{text}");
    }

    #[test]
    fn a_post_takes_what_fits_and_at_least_one_alert() {
        for (sink, length, fitting) in
            [(Sink::Slack, 1, 5), (Sink::Teams, 1500, 2), (Sink::Slack, 9000, 1), (Sink::Raw, 1, 1)]
        {
            let alerts = [(); 5].map(|()| alert(sink, MilestoneKind::Stalled, &"x".repeat(length)));
            assert_eq!(sink.fitting(&alerts), fitting, "{length}");
        }
    }

    #[test]
    fn slack_shows_trouble_first_and_in_its_own_colour() {
        let done = MilestoneKind::Done(Default::default());
        let post = Sink::Slack.post(&[done, MilestoneKind::Stalled, done].map(|step| alert(Sink::Slack, step, "why")));
        let body: Value = post.body.parse().unwrap();
        let shown = |part: &Value| (part["color"].clone(), part["text"].as_str().unwrap().lines().count());
        let shown: Vec<_> = body["attachments"].as_array().unwrap().iter().map(shown).collect();
        assert_eq!(shown, [("danger".into(), 1), ("good".into(), 2)]);
        assert_eq!(body["attachments"][0]["fallback"], body["attachments"][0]["text"]);
    }
}
