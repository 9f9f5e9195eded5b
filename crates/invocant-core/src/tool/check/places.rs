//! Which types a schema may take at one place in a value. Where it cannot tell, it says too many.

use std::ops::{BitAnd, BitOr};

use super::json::Json;
use super::rule::{Properties, Rule, Rules, SchemaId, Type};

/// How many schemas are looked at for one value, and how many may be open at once.
const MAX_VISITS: usize = 1_000_000;
const MAX_OPEN_SCHEMAS: usize = 384;

/// One step on the way from the top of a value to a part of it.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Item(usize),
    Member { of: &'a Json, name: &'a str },
}

/// A set of types, in which [`Type::Number`] stands for the numbers that are not integers.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kinds(u8);

impl Kinds {
    pub(super) const ALL: Self = Self(u8::MAX);
    const NONE: Self = Self(0);

    fn only(kind: Type) -> Self {
        Self(1 << kind as u8)
    }

    fn of_type(kind: Type) -> Self {
        Self::only(kind) | if kind == Type::Number { Self::only(Type::Integer) } else { Self::NONE }
    }

    fn of_value(value: &Json) -> Self {
        let kind = Type::ALL.into_iter().find(|kind| kind.includes(value));
        kind.map_or(Self::NONE, Self::only)
    }

    fn union(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::NONE, BitOr::bitor)
    }

    pub(super) fn includes(self, value: &Json) -> bool {
        self & Self::of_value(value) != Self::NONE
    }

    pub(super) fn has_only_whole_numbers(self) -> bool {
        self & Self::of_type(Type::Number) == Self::only(Type::Integer)
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Kinds {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

pub(super) struct Places<'a> {
    rules: &'a Rules,
    visits: usize,
    open: usize,
}

impl<'a> Places<'a> {
    pub(super) fn new(rules: &'a Rules) -> Self {
        Self { rules, visits: 0, open: 0 }
    }

    /// `None` at a limit, after which it answers nothing more.
    pub(super) fn kinds_at(&mut self, path: &[Step<'_>]) -> Option<Kinds> {
        self.visit(0, path)
    }

    fn visit(&mut self, schema: SchemaId, path: &[Step<'_>]) -> Option<Kinds> {
        if self.visits == MAX_VISITS || self.open == MAX_OPEN_SCHEMAS {
            return None;
        }
        (self.visits, self.open) = (self.visits + 1, self.open + 1);
        let mut kinds = Kinds::ALL;
        for rule in &self.rules.schemas[schema] {
            if kinds != Kinds::NONE {
                kinds = kinds & self.apply(rule, path)?;
            }
        }
        self.open -= 1;
        Some(kinds)
    }

    fn apply(&mut self, rule: &Rule, path: &[Step<'_>]) -> Option<Kinds> {
        let here = match (rule, path) {
            (Rule::Never, _) => Kinds::NONE,
            (Rule::Type(types), _) => Kinds::union(types.iter().copied().map(Kinds::of_type)),
            (Rule::Among(values, _), _) => Kinds::union(values.iter().map(Kinds::of_value)),
            (Rule::Reference(target), _) => return self.visit(*target, path),
            (Rule::AllOf(all), _) => {
                let mut all = all.iter();
                return all
                    .try_fold(Kinds::ALL, |so_far, it| Some(so_far & self.visit(*it, path)?));
            }
            (Rule::AnyOf(forms) | Rule::OneOf(forms), _) => return self.any(forms, path),
            (Rule::If { then, otherwise, .. }, _) => return self.any(&[*then, *otherwise], path),
            (Rule::Items { first, rest }, [Step::Item(index), below @ ..]) => {
                let schema = first.get(*index).or(rest.as_ref());
                return schema.map_or(Some(Kinds::ALL), |schema| self.visit(*schema, below));
            }
            (Rule::Properties(all), [Step::Member { of, name }, below @ ..]) => {
                let rest = all.rest.as_ref().filter(|_| all.by_pattern.is_empty());
                return match all.listed.get(*name).or(rest) {
                    _ if self.is_another_form(all, of) => Some(Kinds::NONE),
                    Some(schema) => self.visit(*schema, below),
                    None => Some(Kinds::ALL),
                };
            }
            _ => Kinds::ALL,
        };
        // A schema that refuses what is around the place takes nothing at the place itself.
        let around = match path.first() {
            None => return Some(here),
            Some(Step::Item(_)) => Type::Array,
            Some(Step::Member { .. }) => Type::Object,
        };
        Some(if here & Kinds::only(around) == Kinds::NONE { Kinds::NONE } else { Kinds::ALL })
    }

    fn any(&mut self, forms: &[SchemaId], path: &[Step<'_>]) -> Option<Kinds> {
        forms.iter().try_fold(Kinds::NONE, |so_far, form| Some(so_far | self.visit(*form, path)?))
    }

    /// Whether `object` has another tag than these properties ask for, or too few of them. A
    /// property that no schema lists may be the alias of one that seems to be missing.
    fn is_another_form(&self, all: &Properties, object: &Json) -> bool {
        let rules = self.rules;
        let has_other_tag = |(name, own): (&String, &SchemaId)| {
            let Some(tag @ Json::String(_)) = object.get(name) else { return false };
            rules.schemas[*own].iter().any(|rule| {
                matches!(rule, Rule::Among(values, _)
                    if matches!(&values[..], [own @ Json::String(_)] if own != tag))
            })
        };
        let lacking = all.required.iter().filter(|name| !object.has(name)).count();
        let mut unlisted = object.members().iter().filter(|it| !rules.names.contains(it.name()));
        all.listed.iter().any(has_other_tag) || lacking > 0 && unlisted.nth(lacking - 1).is_none()
    }
}
