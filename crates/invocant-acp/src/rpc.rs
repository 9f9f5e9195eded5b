//! JSON-RPC: what a line from the editor is, and the errors that it can be answered with.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// How far into a line that cannot be read its id is looked for.
const ID_REACH: usize = 256;

pub(crate) enum Incoming {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// `result` is `None` for an error.
    Response {
        id: Value,
        result: Option<Value>,
    },
    Faulty {
        id: Value,
        error: Error,
    },
}

impl Incoming {
    pub(crate) fn read(line: &[u8]) -> Self {
        let mut message = match serde_json::from_slice(line) {
            Ok(Value::Object(message)) => message,
            Ok(_) => return Self::Faulty { id: Value::Null, error: Error::not_a_request() },
            Err(error) => return Self::unreadable(line, &error.to_string()),
        };
        let params = message.remove("params").unwrap_or_default();
        match (message.remove("id"), message.remove("method")) {
            (Some(id), Some(Value::String(method))) => Self::Request { id, method, params },
            (None, Some(Value::String(method))) => Self::Notification { method, params },
            (Some(id), None) => Self::Response { id, result: message.remove("result") },
            (id, _) => Self::Faulty { id: id.unwrap_or_default(), error: Error::not_a_request() },
        }
    }

    /// Finds the id if it can, since whoever waits for this message would otherwise wait for ever.
    pub(crate) fn unreadable(line: &[u8], why: &str) -> Self {
        let start = String::from_utf8_lossy(&line[..line.len().min(ID_REACH)]);
        let id = start.split_once("\"id\"").and_then(|(_, rest)| {
            let rest = rest.trim_start().strip_prefix(':')?;
            serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
        });
        match id {
            Some(id) if !start.contains("\"method\"") && start.contains("\"result\"") => {
                Self::Response { id, result: None }
            }
            id => {
                let error = Error::new(-32_700, format!("the message cannot be read: {why}"));
                Self::Faulty { id: id.unwrap_or_default(), error }
            }
        }
    }
}

pub(crate) struct Error {
    code: i32,
    message: String,
}

impl Error {
    fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    fn not_a_request() -> Self {
        Self::new(-32_600, "the message is not a JSON-RPC request")
    }

    pub(crate) fn unknown_method(method: &str) -> Self {
        Self::new(-32_601, format!("this agent does not offer {method:.100}"))
    }

    pub(crate) fn invalid(why: impl Into<String>) -> Self {
        Self::new(-32_602, why)
    }

    pub(crate) fn failed(why: impl ToString) -> Self {
        Self::new(-32_603, why.to_string())
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(-32_800, "the request was cancelled")
    }

    pub(crate) fn unknown_session(id: &str) -> Self {
        Self::new(-32_002, format!("the session {id:.100} was not found: start a new one"))
    }
}

pub(crate) fn response(id: Value, outcome: Result<Value, Error>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Error { code, message }) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    }
}

/// `what` names the value in the error. Serde's own text is used only for a missing field, since it
/// otherwise quotes what it found, which may be a key.
pub(crate) fn parse<T: DeserializeOwned>(what: &str, value: Value) -> Result<T, Error> {
    serde_json::from_value(value).map_err(|error| {
        let why = Some(error.to_string()).filter(|why| why.starts_with("missing field"));
        let why = why.as_deref().unwrap_or("a value is not of a type that this agent takes");
        Error::invalid(format!("{what} cannot be read: {why}"))
    })
}
