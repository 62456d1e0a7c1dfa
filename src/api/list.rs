//! Lists, read one item at a time, so that memory does not grow with the answer.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{
    api::ListParams,
    client::Body,
    core::{ListMeta, Request},
};
use serde::Deserialize;

use super::{Api, Detail, Error, decode};

const PAGE: u32 = 500;

pub(super) struct Listing<'a> {
    api: &'a Api,
    request: Request,
    params: ListParams,
    detail: Detail,
    page: Option<(Body, Splitter)>,
    /// The list's resource version, once it has ended.
    pub resource_version: Option<String>,
}

impl<'a> Listing<'a> {
    pub fn new(api: &'a Api, request: Request, params: ListParams, detail: Detail) -> Self {
        // The server's cache answers all at once; kube would drop the version rather than the limit.
        let params = if params.resource_version.is_some() { params } else { params.limit(PAGE) };
        Self { api, request, params, detail, page: None, resource_version: None }
    }

    /// Gives every item to `read`.
    pub async fn each(mut self, mut read: impl FnMut(&[u8]) -> serde_json::Result<()>) -> Result<(), Error> {
        while let Some(json) = self.next().await? {
            read(json).map_err(|_| Error::Undecodable)?;
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        // The server gathers a whole page before its first byte.
        let deadline = self.api.timeout * 3;
        while self.resource_version.is_none() {
            let Some((body, splitter)) = &mut self.page else {
                let request = if self.detail == Detail::Metadata {
                    self.request.list_metadata(&self.params)
                } else {
                    self.request.list(&self.params)
                };
                self.page = Some((self.api.open("list", request, deadline).await?.into_body(), Splitter::default()));
                continue;
            };
            if splitter.next_item() {
                return Ok(self.page.as_ref().map(|(_, splitter)| &splitter.item[..]));
            }
            match next_chunk(body, deadline).await? {
                Some(chunk) => splitter.chunk = chunk,
                None => {
                    let metadata = splitter.metadata()?;
                    self.page = None;
                    self.params.resource_version = None;
                    self.params.version_match = None;
                    self.params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
                    self.resource_version =
                        self.params.continue_token.is_none().then(|| metadata.resource_version.unwrap_or_default());
                }
            }
        }
        Ok(None)
    }
}

pub(super) async fn next_chunk(body: &mut Body, deadline: Duration) -> Result<Option<Bytes>, Error> {
    let frame = tokio::time::timeout(deadline, body.frame()).await.map_err(|_| Error::Timeout(deadline))?;
    frame
        .transpose()
        .map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()))
        .map_err(|error| Error::transport(&error))
}

/// Cuts the objects out of a list's one top-level array, and keeps what is around them. serde_json cannot pause.
#[derive(Default)]
struct Splitter {
    chunk: Bytes,
    item: Vec<u8>,
    envelope: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    /// Consumes the chunk up to the end of the next item, and says whether it got there.
    fn next_item(&mut self) -> bool {
        let (mut start, mut next) = (0, 0);
        loop {
            let was_in_item = self.in_items && self.depth > 2;
            // Most of a list of Secrets is inside strings.
            if was_in_item && self.in_string && !self.escaped {
                next += memchr::memchr2(b'"', b'\\', &self.chunk[next..]).unwrap_or(self.chunk.len() - next);
            }
            let (at, Some(&byte)) = (next, self.chunk.get(next)) else { break };
            next += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => {
                    self.depth += 1;
                    self.in_items |= byte == b'[' && self.depth == 2;
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.in_items &= self.depth >= 2;
                }
                _ => {}
            }
            match (was_in_item, self.in_items && self.depth > 2) {
                (true, true) => {}
                (false, true) => {
                    self.item.clear();
                    start = at;
                }
                (true, false) => {
                    self.item.extend_from_slice(&self.chunk.split_to(at + 1)[start..]);
                    return true;
                }
                // The commas between the items are left out, so that the envelope has an empty array.
                (false, false) if self.in_items && byte != b'[' => {}
                (false, false) => self.envelope.push(byte),
            }
        }
        let rest = std::mem::take(&mut self.chunk);
        if self.in_items && self.depth > 2 {
            self.item.extend_from_slice(&rest[start..]);
        }
        false
    }

    /// Fails for an answer that was cut short.
    fn metadata(&self) -> Result<ListMeta, Error> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        decode::<Envelope>(&self.envelope).map(|envelope| envelope.metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_a_list_wherever_its_chunks_end() {
        let items = [r#"{"a":"}\"]\\","b":[{"c":[]}]}"#, "{}", r#"{"items":[1]}"#];
        let list = format!(r#"{{"kind":"[","items":[{}],"metadata":{{"resourceVersion":"7"}}}}"#, items.join(", "));
        for size in 1..=list.len() {
            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for chunk in list.as_bytes().chunks(size) {
                assert!(splitter.metadata().is_err());
                splitter.chunk = Bytes::copy_from_slice(chunk);
                while splitter.next_item() {
                    found.push(String::from_utf8(splitter.item.clone()).unwrap());
                }
            }
            assert_eq!(found, items, "chunks of {size}");
            assert_eq!(splitter.metadata().unwrap().resource_version.as_deref(), Some("7"));
        }
    }
}
