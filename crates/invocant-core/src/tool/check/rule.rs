//! What a schema asks of a value, in the form in which it is checked.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::json::Json;
use super::number::Number;
use super::pattern::Pattern;

/// The index of a schema in [`Rules::schemas`].
pub(super) type SchemaId = usize;

#[derive(Default)]
pub(super) struct Rules {
    /// The rules of the whole schema, and then of each one inside it.
    pub(super) schemas: Vec<Vec<Rule>>,
    /// Whether the schema is derived from the type that reads the values.
    pub(super) is_derived: bool,
    /// The name of every property that any of the schemas lists.
    pub(super) names: BTreeSet<String>,
    /// Whether some rule needs to know which members or items the others have covered.
    pub(super) tracks_coverage: bool,
    /// Why a pattern is not checked, if one is not.
    pub(super) unchecked_pattern: Option<String>,
}

/// A rule for one type of value passes a value of any other type. A `String` beside a value is that
/// value as a message shows it.
pub(super) enum Rule {
    Never,
    /// A bound in a derived schema. serde does not know of it, and picks a variant without it.
    Unenforced(Box<Rule>),
    Type(Vec<Type>),
    /// Sorted.
    Among(Vec<Json>, String),
    /// A number must not be on the `wrong` side of the limit.
    Bound {
        limit: Number,
        shown: String,
        wrong: Ordering,
        is_exclusive: bool,
        is_f32: bool,
    },
    MultipleOf(Number, String),
    /// A number must be an integer.
    Whole,
    /// The count of a value's characters, items or properties must not be on the `wrong` side.
    Size {
        of: Type,
        limit: u64,
        wrong: Ordering,
    },
    /// `None` for a pattern that is not checked.
    Pattern(Option<Pattern>, String),
    Unique,
    Items {
        first: Vec<SchemaId>,
        rest: Option<SchemaId>,
    },
    Contains {
        schema: SchemaId,
        min: u64,
        max: u64,
    },
    Properties(Properties),
    Names(SchemaId),
    /// An object that has this property must fit the schema too.
    Dependent(String, SchemaId),
    Reference(SchemaId),
    AllOf(Vec<SchemaId>),
    AnyOf(Vec<SchemaId>),
    OneOf(Vec<SchemaId>),
    Not(SchemaId),
    If {
        test: SchemaId,
        then: SchemaId,
        otherwise: SchemaId,
    },
    /// For the members or items that no rule before it has covered.
    Unevaluated(Type, SchemaId),
}

#[derive(Default)]
pub(super) struct Properties {
    pub(super) listed: BTreeMap<String, SchemaId>,
    pub(super) by_pattern: Vec<(Option<Pattern>, SchemaId)>,
    pub(super) rest: Option<SchemaId>,
    pub(super) required: Vec<String>,
}

impl Rule {
    /// The schemas that this rule applies to the value itself, and not to a part of it.
    pub(super) fn in_place(&self) -> Vec<SchemaId> {
        match self {
            Self::Dependent(_, one) | Self::Reference(one) | Self::Not(one) => vec![*one],
            Self::AllOf(all) | Self::AnyOf(all) | Self::OneOf(all) => all.clone(),
            Self::If { test, then, otherwise } => vec![*test, *then, *otherwise],
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Type {
    /// The narrower of two types comes first.
    pub(super) const ALL: [Self; 7] = {
        use Type::{Array, Boolean, Integer, Null, Number, Object, String};
        [Null, Boolean, Integer, Number, String, Array, Object]
    };

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|each| each.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub(super) fn includes(self, value: &Json) -> bool {
        match value {
            Json::Null => self == Self::Null,
            Json::Boolean(_) => self == Self::Boolean,
            Json::Number(number) => self.includes_number(number),
            Json::String(_) => self == Self::String,
            Json::Array(_) => self == Self::Array,
            Json::Object(_) => self == Self::Object,
        }
    }

    pub(super) fn includes_number(self, number: &Number) -> bool {
        self == Self::Number || self == Self::Integer && number.is_integer()
    }
}
