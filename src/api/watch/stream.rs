//! One watch request, read event by event.

use std::time::{Duration, Instant};

use hyper::body::Bytes;
use kube::{api::WatchParams, client::Body, core::Request};
use serde::Deserialize;

use crate::api::{Api, Detail, Error, decode, error::StatusBody, list::next_chunk};

/// The server ends each watch after this many seconds. One that outlives that by the margin is dead.
const WATCH_SECONDS: std::ops::Range<u32> = 35..45;
const MARGIN: Duration = Duration::from_secs(10);

pub(super) struct WatchStream {
    body: Body,
    chunk: Bytes,
    line: Vec<u8>,
    lifetime: Duration,
    ends: Instant,
}

/// One line of a watch.
#[derive(Deserialize)]
pub(super) struct StreamEvent<'a, Object> {
    pub r#type: &'a str,
    pub object: Object,
}

/// Whether a watch that began then has ended before its time, as every watch does when the API server stops.
pub(super) fn is_cut_short(started: Instant) -> bool {
    started.elapsed().as_secs() + 1 < WATCH_SECONDS.start.into()
}

impl WatchStream {
    pub async fn open(api: &Api, request: &Request, from: &str, detail: Detail) -> Result<Self, Error> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let params = WatchParams::default().timeout(seconds);
        let request = if detail == Detail::Metadata {
            request.watch_metadata(&params, from)
        } else {
            request.watch(&params, from)
        };
        let lifetime = Duration::from_secs(seconds.into()) + MARGIN;
        let ends = Instant::now() + lifetime;
        let body = api.open("watch", request, api.timeout).await?.into_body();
        Ok(Self { body, chunk: Bytes::new(), line: Vec::new(), lifetime, ends })
    }

    /// The next line, which [`StreamEvent::parse`] reads.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        loop {
            let end = memchr::memchr(b'\n', &self.chunk);
            self.line.extend_from_slice(&self.chunk.split_to(end.map_or(self.chunk.len(), |end| end + 1)));
            if end.is_some() {
                return Ok(Some(std::mem::take(&mut self.line)));
            }
            match next_chunk(&mut self.body, self.ends.saturating_duration_since(Instant::now())).await {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => return Ok(None),
                Err(Error::Timeout(_)) => return Err(Error::Timeout(self.lifetime)),
                Err(error) => return Err(error),
            }
        }
    }
}

impl<'a, Object: Deserialize<'a>> StreamEvent<'a, Object> {
    pub fn parse(line: &'a [u8]) -> Result<Self, Error> {
        let event: Self = decode(line)?;
        if event.r#type == "ERROR" {
            return Err(Error::in_stream(&decode::<StreamEvent<'_, StatusBody>>(line)?.object));
        }
        Ok(event)
    }
}
