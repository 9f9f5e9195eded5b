//! Keeps a request's keys out of the file, also where the server repeats one in its answer.

use bytes::Bytes;
use http::Request;

/// A shorter value is no key, and hiding it would damage ordinary text.
const SHORTEST: usize = 8;
const HIDDEN: &[u8] = b"[hidden]";

pub(super) struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    /// The values of the query, and of each header that is marked sensitive or named like a key.
    pub(super) fn of(request: &Request<Bytes>) -> Self {
        let headers = request.headers().iter().filter(|(name, value)| {
            let words = ["authorization", "cookie", "key", "secret", "token"];
            value.is_sensitive() || words.iter().any(|word| name.as_str().ends_with(word))
        });
        let headers = headers.map(|(_, value)| value.as_bytes());
        let headers = headers.map(|value| value.strip_prefix(b"Bearer ").unwrap_or(value));
        let query = request.uri().query().unwrap_or_default().split('&');
        let query = query.filter_map(|pair| Some(pair.split_once('=')?.1));
        let query = query.flat_map(|value| {
            [value.as_bytes().to_vec(), percent_encoding::percent_decode_str(value).collect()]
        });
        let all = headers.map(<[u8]>::to_vec).chain(query);
        Self(all.filter(|value| value.len() >= SHORTEST).collect())
    }

    pub(super) fn hide(&self, mut bytes: &[u8]) -> Vec<u8> {
        let mut shown = Vec::with_capacity(bytes.len());
        while let Some((&first, rest)) = bytes.split_first() {
            let found = self.0.iter().filter(|secret| bytes.starts_with(secret));
            match found.map(Vec::len).max() {
                Some(length) => {
                    shown.extend(HIDDEN);
                    bytes = &bytes[length..];
                }
                None => {
                    shown.push(first);
                    bytes = rest;
                }
            }
        }
        shown
    }
}
