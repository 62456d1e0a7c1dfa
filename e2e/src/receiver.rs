//! A webhook receiver.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use serde_json::Value;

use crate::api::{Task, runtime};
use crate::wait::eventually;

/// Stands in each URL where a real one has its token.
pub const TOKEN: &str = "t0ken-in-the-url";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    Fail,
    Hang,
    Redirect,
    /// 429, with this many seconds in `Retry-After`.
    Busy(u64),
}

#[derive(Clone, Debug)]
pub struct Post {
    pub method: Method,
    /// Absolute when the receiver was used as a proxy.
    pub uri: String,
    pub content_type: String,
    pub authorization: String,
    pub body: String,
    pub arrived: Instant,
    pub answer: Answer,
}

impl Post {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

pub struct Receiver {
    pub port: u16,
    posts: Arc<Mutex<Vec<Post>>>,
    _server: Task,
}

impl Receiver {
    /// Listens on loopback, gives the `first` answers in turn, and accepts from then on.
    pub fn start(first: &[Answer]) -> Self {
        Self::start_on("127.0.0.1", first)
    }

    pub fn start_on(address: &str, first: &[Answer]) -> Self {
        let first = first.to_vec();
        Self::answering(address, move |earlier| first.get(earlier.len()).copied().unwrap_or(Answer::Accept))
    }

    /// Chooses each answer by the posts before it.
    pub fn answering(address: &str, choose: impl Fn(&[Post]) -> Answer + Clone + Send + Sync + 'static) -> Self {
        let listener = runtime().block_on(tokio::net::TcpListener::bind((address, 0))).expect("bind the receiver");
        let port = listener.local_addr().expect("the receiver's address").port();
        let posts = Arc::<Mutex<Vec<Post>>>::default();
        let seen = posts.clone();
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let [content_type, authorization] = [header::CONTENT_TYPE, header::AUTHORIZATION]
                .map(|name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("").into());
            let mut seen = seen.lock().unwrap();
            let (answer, body) = (choose(&seen), String::from_utf8_lossy(&body).into());
            seen.push(Post {
                method,
                uri: uri.to_string(),
                content_type,
                authorization,
                body,
                arrived: Instant::now(),
                answer,
            });
            async move {
                let status = match answer {
                    Answer::Accept => StatusCode::OK,
                    Answer::Fail => StatusCode::INTERNAL_SERVER_ERROR,
                    Answer::Redirect => StatusCode::TEMPORARY_REDIRECT,
                    Answer::Busy(wait) => {
                        return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, wait.to_string())]);
                    }
                    Answer::Hang => std::future::pending().await,
                };
                (status, [(header::LOCATION, "/redirected".into())])
            }
        };
        let server = Task::spawn(async move {
            axum::serve(listener, axum::Router::new().fallback(handle)).await.expect("serve webhooks");
        });
        Self { port, posts, _server: server }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/hooks/{TOKEN}", self.port)
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Waits for at least `count` posts whose bodies hold `words`, and returns all such.
    #[track_caller]
    pub fn received(&self, count: usize, words: &str) -> Vec<Post> {
        eventually(&format!("{count} posts that say {words:?}"), || {
            let posts = self.posts();
            let matching: Vec<_> = posts.iter().filter(|post| post.body.contains(words)).cloned().collect();
            if matching.len() >= count { Ok(matching) } else { Err(format!("saw {posts:?}")) }
        })
    }
}
