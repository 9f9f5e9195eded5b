//! The serde form of an [`Answer`], for one that comes from another process.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Answer, Verdict};
use crate::message::{Content, is_default};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Form {
    #[serde(skip_serializing_if = "Option::is_none")]
    approve: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    always: bool,
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut form = Form { by: self.by.clone(), always: self.always, ..Form::default() };
        match self.verdict.clone() {
            Verdict::Approve => form.approve = Some(true),
            Verdict::ApproveWith(edit) => {
                (form.approve, form.arguments) = (Some(true), Some(edit.into()))
            }
            Verdict::Deny(reason) => (form.approve, form.reason) = (Some(false), Some(reason)),
            Verdict::Result(content) => form.content = Some(content),
            Verdict::Error(text) => form.error = Some(text),
        }
        form.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Answer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Form { approve, arguments, reason, result, content, error, by, always } =
            Form::deserialize(deserializer)?;
        let answer = match (approve, arguments, reason, result, content, error) {
            (Some(true), None, None, None, None, None) => Self::approve(),
            (Some(true), Some(edit), None, None, None, None) => Self::approve_with(text_of(edit)),
            (Some(false), None, reason, None, None, None) => {
                Self::deny(reason.unwrap_or_else(|| "no reason was given".to_owned()))
            }
            (None, None, None, Some(result), None, None) => Self::result(text_of(result)),
            (None, None, None, None, Some(content), None) => Self::result(content),
            (None, None, None, None, None, Some(text)) => Self::error(text),
            _ => {
                return Err(de::Error::custom(
                    "an answer has one of: `approve: true` and perhaps `arguments`, `approve: \
                     false` and perhaps `reason`, `result`, `content` or `error`",
                ));
            }
        };
        Ok(Self { by, always: always && answer.is_approval(), ..answer })
    }
}

fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
