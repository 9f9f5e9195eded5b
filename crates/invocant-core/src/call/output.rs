//! What counts as an answer: any reply, a whole long text, or a value of some type.

use std::any::Any;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::agent::Limits;
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{CallRecord, OutputRecord, Prompted};
use crate::message::{Finish, Message, Reply};
use crate::model::Model;
use crate::tool::{Checker, Validator, schema, validate};

const CONTINUE: &str =
    "You were cut off. Continue from the very next character, and repeat nothing.";

pub(super) type AnyValue = Box<dyn Any + Send>;
type Parse = fn(&str) -> Result<AnyValue, String>;

pub(crate) enum OutputMode {
    Text,
    LongText,
    Structured(Box<Structured>),
    /// No answer: the call only cuts the conversation.
    Compaction,
}

pub(crate) struct Structured {
    schema: Value,
    /// The schema with its properties in their declared order.
    schema_json: Arc<str>,
    checker: Checker,
    parse: Parse,
    /// Whether the schema is that of [`Wrapped`].
    is_wrapped: bool,
    /// Whether a message has given the schema to a model that has no schema mode.
    is_described: bool,
    value: Option<AnyValue>,
}

pub(super) enum Judgement {
    Done,
    Ask(Prompted, String),
}

// Providers want an object at the root, so any other value goes inside one.
#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    value: T,
}

impl OutputMode {
    pub(crate) fn structured<T: DeserializeOwned + JsonSchema + Send + 'static>() -> Self {
        let schema = schema::of::<T>();
        if schema["type"] == "object" {
            let parse: Parse = |json| Ok(Box::new(schema::parse_object::<T>(json)?));
            return Self::with_schema(schema::text_of::<T>(&schema).into(), schema, false, parse);
        }
        let schema = schema::of::<Wrapped<T>>();
        Self::with_schema(schema::text_of::<Wrapped<T>>(&schema).into(), schema, true, |json| {
            Ok(Box::new(schema::parse_object::<Wrapped<T>>(json)?.value))
        })
    }

    /// For a caller that has no type to parse, so that any JSON object of the schema is an answer. Its
    /// value is that object's text.
    pub(crate) fn of_schema(schema: Value) -> Self {
        Self::with_schema(schema::text(&schema).into(), schema, false, |json| {
            schema::parse_object::<IgnoredAny>(json).map(|_| Box::new(json.trim().to_owned()) as _)
        })
    }

    /// For a caller that expects no value, and resumes a call that has a schema.
    fn untyped(schema_json: Arc<str>, schema: Value) -> Self {
        Self::with_schema(schema_json, schema, false, |json| {
            schema::parse_object::<IgnoredAny>(json).map(|_| Box::new(()) as _)
        })
    }

    fn with_schema(schema_json: Arc<str>, schema: Value, is_wrapped: bool, parse: Parse) -> Self {
        let checker = Checker::new(&schema);
        let structured = Structured {
            schema,
            schema_json,
            checker,
            parse,
            is_wrapped,
            is_described: false,
            value: None,
        };
        Self::Structured(Box::new(structured))
    }

    pub(super) fn record(&self) -> OutputRecord {
        match self {
            Self::Text | Self::Compaction => OutputRecord::Text,
            Self::LongText => OutputRecord::LongText,
            Self::Structured(structured) => {
                OutputRecord::Structured(structured.schema_json.clone())
            }
        }
    }

    /// Takes on the mode of the call that is resumed, unless the entry point has one of its own.
    /// `is_unchanged` says that the call had that mode before.
    pub(super) fn resume(&mut self, record: &OutputRecord, is_unchanged: bool, model: &dyn Model) {
        match (&self, record) {
            (Self::Text, OutputRecord::LongText) => *self = Self::LongText,
            (Self::Text, OutputRecord::Structured(json)) => {
                *self = Self::untyped(json.clone(), serde_json::from_str(json).unwrap_or_default());
            }
            _ => {}
        }
        if let Self::Structured(structured) = self {
            structured.is_described = is_unchanged && !model.supports_output_schema();
        }
    }

    /// Fails if a structured answer could not be held to its schema.
    pub(super) fn check_schema(&self) -> Result<(), Failure> {
        let Self::Structured(structured) = self else { return Ok(()) };
        structured.checker.flaw(true).map_or(Ok(()), |why| {
            Err(InvokeErrorKind::InvalidInput
                .because(format_args!("the answer's type cannot be used: {why}")))
        })
    }

    pub(super) fn has_tools(&self) -> bool {
        !matches!(self, Self::LongText)
    }

    pub(super) fn is_compaction(&self) -> bool {
        matches!(self, Self::Compaction)
    }

    pub(super) fn schema(&self) -> Option<(&Value, &str)> {
        match self {
            Self::Structured(structured) => Some((&structured.schema, &structured.schema_json)),
            _ => None,
        }
    }

    /// For a structured answer, whether its value is inside [`Wrapped`].
    pub(super) fn value_is_wrapped(&self) -> Option<bool> {
        if let Self::Structured(structured) = self { Some(structured.is_wrapped) } else { None }
    }

    /// What to tell a model that cannot take the schema, the first time that one is asked.
    pub(super) fn instructions(&mut self, model: &dyn Model) -> Option<String> {
        let Self::Structured(structured) = self else { return None };
        if structured.is_described || model.supports_output_schema() {
            return None;
        }
        structured.is_described = true;
        Some(describe(&structured.schema_json))
    }

    pub(super) fn take_value(&mut self) -> Option<AnyValue> {
        match self {
            Self::Structured(structured) => structured.value.take(),
            _ => None,
        }
    }

    /// Whether `answer`, a reply or a tool's final result, is what the caller asked for.
    pub(super) fn judge(
        &mut self,
        answer: &Message,
        call: &CallRecord,
        limits: &Limits,
        validator: Option<&dyn Validator>,
    ) -> Result<Judgement, Failure> {
        self.check_schema()?;
        let finish = answer.as_reply().map_or(&Finish::Stop, Reply::finish);
        match self {
            Self::LongText
                if finish == &Finish::Length && call.continuations < limits.max_continuations =>
            {
                Ok(Judgement::Ask(Prompted::Continuation, CONTINUE.to_owned()))
            }
            Self::Structured(structured) => {
                structured.judge(answer.text(), finish, call.repairs, limits, validator)
            }
            _ => Ok(Judgement::Done),
        }
    }
}

impl Structured {
    /// Reads the answer, with those slips put right whose meaning is plain.
    fn read(&self, json: &str, validator: Option<&dyn Validator>) -> Result<AnyValue, String> {
        let read = |json: &str| self.read_exactly(json, validator);
        match self.checker.mend(json, |json| read(json).is_ok()) {
            Some(mended) => read(&mended),
            None => read(json),
        }
    }

    fn read_exactly(
        &self,
        json: &str,
        validator: Option<&dyn Validator>,
    ) -> Result<AnyValue, String> {
        let wrapped;
        let (value, json) = match (self.parse)(json) {
            // A value that was to go inside an object is also taken bare.
            Err(why) if self.is_wrapped && schema::parse::<IgnoredAny>(json).is_ok() => {
                wrapped = format!(r#"{{"value":{json}}}"#);
                ((self.parse)(&wrapped).map_err(|_| why)?, wrapped.as_str())
            }
            parsed => (parsed?, json),
        };
        self.checker.check(json, Some(&|json| (self.parse)(json).map(drop)))?;
        validate(validator, &self.schema_json, json)?;
        Ok(value)
    }

    fn judge(
        &mut self,
        text: &str,
        finish: &Finish,
        repairs: u32,
        limits: &Limits,
        validator: Option<&dyn Validator>,
    ) -> Result<Judgement, Failure> {
        let parsed = match finish {
            Finish::Refused => {
                return Err(InvokeErrorKind::InvalidOutput.because("the model refused to answer"));
            }
            Finish::Length => Err("it was cut off by the token limit".to_owned()),
            _ => parse_answer(text, |json| self.read(json, validator)),
        };
        match parsed {
            Ok(value) => {
                self.value = Some(value);
                Ok(Judgement::Done)
            }
            Err(why) if repairs >= limits.max_repairs => Err(InvokeErrorKind::InvalidOutput
                .because(format_args!(
                    "the answer does not fit the schema after {repairs} repairs: {why}"
                ))),
            Err(why) => {
                let schema = describe(&self.schema_json);
                Ok(Judgement::Ask(
                    Prompted::Repair,
                    format!("That answer cannot be used: {why}. {schema}"),
                ))
            }
        }
    }
}

fn describe(schema: &str) -> String {
    format!(
        "Give your final answer as one JSON object that fits this schema, and nothing else:\n{schema}"
    )
}

/// Parses the text, or else what follows its reasoning, or else its one fenced block: models add
/// both even when told not to.
fn parse_answer(
    text: &str,
    parse: impl Fn(&str) -> Result<AnyValue, String>,
) -> Result<AnyValue, String> {
    parse(text).or_else(|why| {
        // A chat template may have written the opening tag itself.
        let (text, why) = match text.split_once("</think>") {
            Some((_, answer)) => match parse(answer) {
                Ok(value) => return Ok(value),
                Err(why) => (answer, why),
            },
            None => (text, why),
        };
        let fenced = text.split_once("```").and_then(|(_, rest)| rest.rsplit_once("```"));
        fenced.map_or(Err(why), |(block, _)| parse(block.strip_prefix("json").unwrap_or(block)))
    })
}
