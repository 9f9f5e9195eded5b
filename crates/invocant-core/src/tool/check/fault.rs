//! Tells the model what is wrong with a value, and where.
//!
//! The value is not quoted: the model has it, and it may be long or end up in a logged error.

use std::cmp::Ordering::Less;

use super::json::Json;
use super::rule::{Rule, Type};

/// It holds no text, since most faults only rule out one of several forms and are never shown.
#[derive(Clone, Copy)]
pub(super) struct Fault<'a> {
    pub(super) value: &'a Json,
    /// How many arrays and objects are around the value.
    pub(super) depth: usize,
    pub(super) why: Why<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Why<'a> {
    Breaks(&'a Rule),
    Lacks(&'a str),
    FitsSeveral,
    /// The check has met one of its limits.
    GaveUp(&'static str),
}

impl Fault<'_> {
    /// How likely it is that the form with this fault is the one that a value at `depth` was meant
    /// to have. It is 0 if the value has another type or another tag.
    pub(super) fn closeness(&self, depth: usize) -> usize {
        match (self.why, self.depth - depth) {
            (Why::Breaks(Rule::Type(_) | Rule::Never), 0) => 0,
            (Why::Breaks(Rule::Among(values, _)), 0 | 1) if values.len() == 1 => 0,
            (_, below) => 1 + below,
        }
    }

    pub(super) fn describe(&self, root: &Json) -> String {
        let (place, what) = find(root, self.value).unwrap_or((String::new(), "the value"));
        let place = if place.is_empty() { "the top level" } else { &place };
        let why = match self.why {
            Why::Breaks(rule) => complaint(rule),
            Why::Lacks(name) => format!("lacks the required property \"{name}\""),
            Why::FitsSeveral => "fits more than one of the forms in `oneOf`".to_owned(),
            Why::GaveUp(why) => why.to_owned(),
        };
        format!("at {place:.500}, {what} {why:.500}")
    }
}

/// The JSON Pointer to `wanted`, and whether that is a value or a property's name.
fn find(within: &Json, wanted: &Json) -> Option<(String, &'static str)> {
    if std::ptr::eq(within, wanted) {
        return Some((String::new(), "the value"));
    }
    let in_items = within.items().iter().enumerate().find_map(|(index, item)| {
        find(item, wanted).map(|(rest, what)| (format!("/{index}{rest}"), what))
    });
    in_items.or_else(|| {
        within.members().iter().find_map(|member| {
            let (rest, what) = match std::ptr::eq(&member.key, wanted) {
                true => (String::new(), "the property's name"),
                false => find(&member.value, wanted)?,
            };
            Some((format!("/{}{rest}", member.name().replace('~', "~0").replace('/', "~1")), what))
        })
    })
}

fn complaint(rule: &Rule) -> String {
    match rule {
        Rule::Type(types) => {
            let names = Vec::from_iter(types.iter().map(|each| each.name()));
            format!("is not of the type {}", names.join(" or "))
        }
        Rule::Among(_, shown) => format!("is not one of: {shown}"),
        Rule::Bound { shown, wrong, is_exclusive, .. } => match (wrong, is_exclusive) {
            (Less, false) => format!("is less than the minimum of {shown}"),
            (Less, true) => format!("is not greater than {shown}"),
            (_, false) => format!("is greater than the maximum of {shown}"),
            (_, true) => format!("is not less than {shown}"),
        },
        Rule::MultipleOf(_, shown) => format!("is not a multiple of {shown}"),
        Rule::Whole => "is not an integer".to_owned(),
        Rule::Size { of, limit, wrong } => {
            let parts = match of {
                Type::String => "characters",
                Type::Array => "items",
                _ => "properties",
            };
            format!("has {} than {limit} {parts}", if *wrong == Less { "fewer" } else { "more" })
        }
        Rule::Pattern(_, source) => format!("does not match the pattern {source}"),
        Rule::Unique => "has the same item twice".to_owned(),
        Rule::Contains { min, max: u64::MAX, .. } => {
            format!("has fewer than {min} items that fit `contains`")
        }
        Rule::Contains { min, max, .. } => {
            format!("does not have {min} to {max} items that fit `contains`")
        }
        Rule::Properties(_) => "is not one that the schema lists".to_owned(),
        Rule::AnyOf(_) | Rule::OneOf(_) => "has none of the forms that the schema allows".into(),
        _ => "is not allowed here".to_owned(),
    }
}
