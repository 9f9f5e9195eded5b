//! What counts as an answer: any reply, a whole long text, or a value of some type.

use std::any::Any;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Record, Step};
use crate::agent::Limits;
use crate::error::InvokeErrorKind;
use crate::message::Finish;
use crate::model::Model;
use crate::sync::Mutex;
use crate::tool::schema;

const CONTINUE: &str =
    "You were cut off. Continue from the very next character, and repeat nothing.";

pub(super) type AnyValue = Box<dyn Any + Send>;
type Parse = fn(&str) -> Result<AnyValue, String>;

pub(crate) enum Goal {
    Answer,
    LongText { continuations: u32 },
    Value(Box<Structured>),
}

pub(crate) struct Structured {
    schema: Value,
    parse: Parse,
    repairs: u32,
    // In a mutex only to be `Sync`, which tools that borrow the stage need.
    value: Mutex<Option<AnyValue>>,
}

pub(super) enum Verdict {
    Done,
    Ask(String),
}

// Providers want an object at the root, so any other value goes inside one.
#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    value: T,
}

impl Goal {
    pub(crate) fn value<T: DeserializeOwned + JsonSchema + Send + 'static>() -> Self {
        let (schema, parse): (_, Parse) = match schema::of::<T>() {
            schema if schema["type"] == "object" => {
                (schema, |json| Ok(Box::new(schema::parse_object::<T>(json)?)))
            }
            _ => (schema::of::<Wrapped<T>>(), |json| {
                let wrapped = schema::parse_object::<Wrapped<T>>(json).map(|wrapped| wrapped.value);
                Ok(Box::new(wrapped.or_else(|why| schema::parse::<T>(json).map_err(|_| why))?))
            }),
        };
        Self::Value(Box::new(Structured { schema, parse, repairs: 0, value: Default::default() }))
    }

    pub(super) fn has_tools(&self) -> bool {
        !matches!(self, Self::LongText { .. })
    }

    pub(super) fn schema(&self) -> Option<&Value> {
        match self {
            Self::Value(structured) => Some(&structured.schema),
            _ => None,
        }
    }

    /// What to tell a model that has no schema mode.
    #[inline]
    pub(super) fn instructions(&self, model: &dyn Model) -> Option<String> {
        self.schema().filter(|_| !model.supports_output_schema()).map(describe)
    }

    pub(super) fn take_value(&mut self) -> Option<AnyValue> {
        match self {
            Self::Value(structured) => structured.value.lock().take(),
            _ => None,
        }
    }

    /// Whether the last reply, which calls no tool, meets the goal.
    #[inline]
    pub(super) fn judge(&mut self, record: &mut Record, limits: &Limits) -> Step<Verdict> {
        match self {
            Self::LongText { continuations }
                if record.finish() == &Finish::Length
                    && *continuations < limits.max_continuations =>
            {
                *continuations += 1;
                record.keep_text();
                Ok(Verdict::Ask(CONTINUE.to_owned()))
            }
            Self::Value(structured) => structured.judge(record, limits),
            _ => Ok(Verdict::Done),
        }
    }
}

impl Structured {
    fn judge(&mut self, record: &mut Record, limits: &Limits) -> Step<Verdict> {
        let text = record.reply().map_or("", |reply| reply.content().text());
        let parsed = match record.finish() {
            Finish::Refused => {
                return Err(InvokeErrorKind::InvalidOutput.because("the model refused to answer"));
            }
            Finish::Length => Err("it was cut off by the token limit".to_owned()),
            _ => parse_answer(text, self.parse),
        };
        let why = match parsed {
            Ok(value) => {
                self.value = Mutex::new(Some(value));
                return Ok(Verdict::Done);
            }
            Err(why) => why,
        };
        if self.repairs >= limits.max_repairs {
            return Err(InvokeErrorKind::InvalidOutput.because(format_args!(
                "the answer does not fit the schema after {} repairs: {why}",
                self.repairs
            )));
        }
        self.repairs += 1;
        record.earlier_text.clear();
        Ok(Verdict::Ask(format!("That answer cannot be used: {why}. {}", describe(&self.schema))))
    }
}

fn describe(schema: &Value) -> String {
    format!(
        "Give your final answer as one JSON object that fits this schema, and nothing else:\n{schema}"
    )
}

/// Parses the text, or else its one fenced block: models add a fence even when told not to.
fn parse_answer(text: &str, parse: Parse) -> Result<AnyValue, String> {
    parse(text).or_else(|why| {
        let fenced = text.split_once("```").and_then(|(_, rest)| rest.rsplit_once("```"));
        fenced.map_or(Err(why), |(block, _)| parse(block.strip_prefix("json").unwrap_or(block)))
    })
}
