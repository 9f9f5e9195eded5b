//! One line of a recording. It is a stored format, so it has a version.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secrets::Secrets;

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    pub(super) version: u32,
    #[serde(flatten)]
    pub(super) asked: Asked,
    pub(super) status: u16,
    pub(super) headers: BTreeMap<String, String>,
    #[serde(flatten)]
    pub(super) body: Body,
    /// Whether the connection broke after this much of the body.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_cut_off: bool,
}

/// What is kept of a request, which is also what a later one must equal.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Asked {
    /// The last part of the path. A gateway may have a token in the rest of the URL.
    pub(super) endpoint: String,
    pub(super) request: Value,
}

impl Asked {
    pub(super) fn of(request: &Request<Bytes>, secrets: &Secrets) -> Self {
        let endpoint = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let text = without_call_ids(&String::from_utf8_lossy(&secrets.hide(request.body())));
        Self { endpoint, request: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }
}

/// The ids that the loop makes up for tool calls hold the call's own, which differs in every run.
fn without_call_ids(text: &str) -> String {
    let parts = text.split("call_").map(|part| match part.split_at_checked(16) {
        Some((id, rest)) if id.bytes().all(|b| b.is_ascii_hexdigit()) && rest.starts_with('_') => {
            rest
        }
        _ => part,
    });
    Vec::from_iter(parts).join("call_")
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    #[serde(rename = "response")]
    Text(String),
    #[serde(rename = "response_base64")]
    Binary(String),
}

impl Body {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(not_text) => Self::Binary(BASE64_STANDARD.encode(not_text.as_bytes())),
        }
    }

    pub(super) fn bytes(&self) -> Result<Bytes, base64::DecodeError> {
        match self {
            Self::Text(text) => Ok(text.clone().into()),
            Self::Binary(data) => BASE64_STANDARD.decode(data).map(Bytes::from),
        }
    }
}
