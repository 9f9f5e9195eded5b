//! Applies a schema's rules to a value, and stops at the first fault.

use std::collections::BTreeMap;

use super::aliases::{Aliases, Reading};
use super::fault::{Fault, Why};
use super::json::{Json, Member};
use super::number::Number;
use super::pattern::Pattern;
use super::rule::{Properties, Rule, Rules, SchemaId, Type};

/// How many schemas may be open at once. A recursive type opens two to four for each level.
const MAX_OPEN_SCHEMAS: usize = 384;

pub(super) fn check<'a>(
    rules: &'a Rules,
    value: &'a Json,
    aliases: Option<Aliases<'a>>,
) -> Result<(), String> {
    let mut walk = Walk { rules, aliases, seen: BTreeMap::new(), open: 0, gave_up: None };
    let fault = walk.judge(0, Place { value, depth: 0, is_trial: false }).err();
    walk.gave_up.or(fault).map_or(Ok(()), |fault| Err(fault.describe(value)))
}

struct Walk<'a> {
    rules: &'a Rules,
    /// They are there just when a Rust type reads the value afterwards.
    aliases: Option<Aliases<'a>>,
    /// What came of each `$ref` for each value. Without it, a union of recursive forms would take
    /// twice as long with each level.
    seen: BTreeMap<(SchemaId, *const Json, bool), Result<Fit<'a>, Fault<'a>>>,
    open: usize,
    /// A limit that was met. It is kept apart, so that `not` cannot turn it into a pass.
    gave_up: Option<Fault<'a>>,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    value: &'a Json,
    depth: usize,
    /// Whether a fit only chooses between forms. A number in quotes is then a string, since the
    /// type could read it as either.
    is_trial: bool,
}

impl<'a> Place<'a> {
    fn part(self, value: &'a Json) -> Self {
        Self { value, depth: self.depth + 1, ..self }
    }

    fn trial(self) -> Self {
        Self { is_trial: true, ..self }
    }

    fn fault(self, why: Why<'a>) -> Fault<'a> {
        Fault { value: self.value, depth: self.depth, why }
    }

    fn require(self, holds: bool, rule: &'a Rule) -> Step<'a> {
        if holds { Ok(()) } else { Err(self.fault(Why::Breaks(rule))) }
    }
}

type Step<'a> = Result<(), Fault<'a>>;

/// What is known of a value that has the shape that its schema asks for.
#[derive(Clone, Default)]
struct Fit<'a> {
    /// The first [`Rule::Unenforced`] that it breaks. The walk goes on past that, since only the
    /// rest of the shape tells whether serde would pick this form of a union.
    broken: Option<Fault<'a>>,
    /// Whether something was let through for another to judge: a pattern that is not checked here,
    /// or a spelling that the type may refuse. `not` and `oneOf` hold no such fit against a value.
    is_unsure: bool,
    /// Which of its members or items a rule has covered. Empty if no rule asks.
    covered: Vec<bool>,
}

impl Fit<'_> {
    fn cover(&mut self, index: usize) {
        if let Some(is_covered) = self.covered.get_mut(index) {
            *is_covered = true;
        }
    }

    fn merge(&mut self, other: Self) {
        self.broken = self.broken.or(other.broken);
        self.is_unsure |= other.is_unsure;
        self.covered.iter_mut().zip(other.covered).for_each(|(own, other)| *own |= other);
    }
}

impl<'a> Walk<'a> {
    fn give_up(&mut self, at: Place<'a>, why: &'static str) -> Fault<'a> {
        *self.gave_up.get_or_insert(at.fault(Why::GaveUp(why)))
    }

    fn visit(&mut self, schema: SchemaId, at: Place<'a>) -> Result<Fit<'a>, Fault<'a>> {
        if self.open == MAX_OPEN_SCHEMAS || self.gave_up.is_some() {
            return Err(self.give_up(at, "is nested too deeply to be checked"));
        }
        let (rules, mut fit) = (self.rules, Fit::default());
        if rules.tracks_coverage {
            fit.covered = vec![false; at.value.members().len() + at.value.items().len()];
        }
        self.open += 1;
        let mut step = Ok(());
        for rule in &rules.schemas[schema] {
            step = self.apply(schema, rule, at, &mut fit);
            if step.is_err() {
                break;
            }
        }
        self.open -= 1;
        step.map_err(|fault| fit.broken.unwrap_or(fault)).map(|()| fit)
    }

    /// Visits a schema, and takes a broken bound as a fault like any other.
    fn judge(&mut self, schema: SchemaId, at: Place<'a>) -> Result<Fit<'a>, Fault<'a>> {
        self.visit(schema, at).and_then(|fit| fit.broken.map_or(Ok(fit), Err))
    }

    /// Visits a schema that applies to the same value as the one that `fit` is for.
    fn also(&mut self, schema: SchemaId, at: Place<'a>, fit: &mut Fit<'a>) -> Step<'a> {
        self.visit(schema, at).map(|other| fit.merge(other))
    }

    /// Visits a member or an item of the value that `fit` is for.
    fn inside(&mut self, schema: SchemaId, part: Place<'a>, fit: &mut Fit<'a>) -> Step<'a> {
        // A variant's field may read a number in quotes, as a struct's may.
        let part = Place { is_trial: part.is_trial && !self.rules.is_derived, ..part };
        self.visit(schema, part).map(|inner| fit.merge(Fit { covered: Vec::new(), ..inner }))
    }

    fn apply(
        &mut self,
        schema: SchemaId,
        rule: &'a Rule,
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Step<'a> {
        match rule {
            Rule::Unenforced(bound) => {
                let fault = self.apply(schema, bound, at, fit).err();
                fit.broken = fit.broken.or(fault);
                Ok(())
            }
            Rule::Items { first, rest } => self.items(first, *rest, at, fit),
            Rule::Contains { schema, min, max } => {
                let (sure, possible) = self.count_fitting(*schema, at, fit);
                at.require(
                    !Type::Array.includes(at.value) || possible >= *min && sure <= *max,
                    rule,
                )
            }
            Rule::Properties(all) => self.properties(schema, (rule, all), at, fit),
            Rule::Names(names) => {
                let mut members = at.value.members().iter();
                members.try_for_each(|member| self.inside(*names, at.part(&member.key), fit))
            }
            Rule::Dependent(name, then) if at.value.has(name) => self.also(*then, at, fit),
            Rule::Reference(target) => self.reference(*target, at, fit),
            Rule::AllOf(all) => all.iter().try_for_each(|each| self.also(*each, at, fit)),
            Rule::AnyOf(forms) | Rule::OneOf(forms) => self.union(rule, forms, at, fit),
            Rule::Not(form) => self.judge(*form, at.trial()).map_or(Ok(()), |inner| {
                fit.is_unsure = true;
                at.require(inner.is_unsure, rule)
            }),
            Rule::If { test, then, otherwise } => self.branch([*test, *then, *otherwise], at, fit),
            Rule::Unevaluated(of, rest) if of.includes(at.value) => self.uncovered(*rest, at, fit),
            _ => self.plain(schema, rule, at, fit),
        }
    }

    /// Applies a rule that has no schema inside it.
    fn plain(
        &mut self,
        schema: SchemaId,
        rule: &'a Rule,
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Step<'a> {
        let holds = match (rule, at.value) {
            (Rule::Never, _) => false,
            (Rule::Type(types), value) if !types.iter().any(|each| each.includes(value)) => {
                fit.is_unsure = true;
                !at.is_trial && self.number(schema, value).is_some()
            }
            (Rule::Among(values, _), value) => values.binary_search(value).is_ok(),
            (Rule::Bound { limit, wrong, is_exclusive, is_f32, .. }, value) => {
                self.number(schema, value).is_none_or(|number| {
                    let is_inside = number.cmp(limit) != *wrong;
                    match is_exclusive {
                        true => is_inside && number != *limit && !number.rounds_to(limit, *is_f32),
                        // A limit of `0.1_f32` is 0.10000000149 in the schema.
                        false => is_inside || *is_f32 && number.rounds_to(limit, true),
                    }
                })
            }
            (Rule::MultipleOf(divisor, _), value) => {
                self.number(schema, value).is_none_or(|number| number.is_multiple_of(divisor))
            }
            (Rule::Whole, Json::Number(number)) => number.is_integer(),
            (Rule::Size { of, limit, wrong }, value) if of.includes(value) => {
                let size = match value {
                    Json::String(text) => text.chars().count(),
                    _ => value.items().len() + value.members().len(),
                };
                (size as u64).cmp(limit) != *wrong
            }
            (Rule::Pattern(Some(pattern), _), Json::String(text)) => {
                self.matches(pattern, text, at)?
            }
            (Rule::Pattern(None, _), Json::String(_)) => {
                fit.is_unsure = true;
                true
            }
            (Rule::Unique, Json::Array(items)) => {
                let mut sorted = Vec::from_iter(items);
                sorted.sort_unstable();
                sorted.windows(2).all(|pair| pair[0] != pair[1])
            }
            _ => true,
        };
        at.require(holds, rule)
    }

    /// The value as a number. Where the schema asks for one, a type may also read it from a string.
    fn number(&self, schema: SchemaId, value: &Json) -> Option<Number> {
        match (value, self.rules.schemas[schema].first()) {
            (Json::Number(number), Some(Rule::Type(types))) => {
                types.iter().any(|each| each.includes(value)).then(|| number.clone())
            }
            (Json::Number(number), _) => Some(number.clone()),
            (Json::String(text), Some(Rule::Type(types))) if self.aliases.is_some() => {
                let number = Number::read(text.trim());
                number.filter(|number| types.iter().any(|each| each.includes_number(number)))
            }
            _ => None,
        }
    }

    fn matches(&mut self, pattern: &Pattern, text: &str, at: Place<'a>) -> Result<bool, Fault<'a>> {
        pattern.matches(text).ok_or_else(|| self.give_up(at, "takes too long to match its pattern"))
    }

    fn items(
        &mut self,
        first: &[SchemaId],
        rest: Option<SchemaId>,
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Step<'a> {
        for (index, item) in at.value.items().iter().enumerate() {
            let Some(schema) = first.get(index).copied().or(rest) else { break };
            self.inside(schema, at.part(item), fit)?;
            fit.cover(index);
        }
        Ok(())
    }

    /// How many items surely fit the schema, and how many may.
    fn count_fitting(&mut self, schema: SchemaId, at: Place<'a>, fit: &mut Fit<'a>) -> (u64, u64) {
        let (mut sure, mut possible) = (0, 0);
        for (index, item) in at.value.items().iter().enumerate() {
            if let Ok(inner) = self.judge(schema, at.part(item).trial()) {
                (sure, possible) = (sure + u64::from(!inner.is_unsure), possible + 1);
                fit.cover(index);
            }
        }
        fit.is_unsure |= sure != possible;
        (sure, possible)
    }

    fn properties(
        &mut self,
        schema: SchemaId,
        (rule, all): (&'a Rule, &'a Properties),
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Step<'a> {
        let Json::Object(members) = at.value else { return Ok(()) };
        self.tags(all, at)?;
        if let Some(fault) = self.hidden_alias(schema, all, at) {
            fit.broken.get_or_insert(fault);
            return Ok(());
        }
        let mut under_alias = Vec::new();
        for (index, member) in members.iter().enumerate() {
            let listed = self.listed(schema, (rule, all), member, at)?;
            let mut is_covered = self.by_pattern(all, member, at, fit)? || listed.is_some();
            match (listed, all.rest) {
                (Some((name, _)), _) if self.is_absent(all, name, member) => fit.is_unsure = true,
                (Some((name, own)), _) => {
                    under_alias.extend((name != member.name()).then_some(name));
                    self.inside(own, at.part(&member.value), fit)?;
                }
                (None, Some(rest)) if !is_covered => {
                    is_covered = true;
                    self.inside(rest, at.part(&member.value), fit)?;
                }
                (None, _) => {}
            }
            if is_covered {
                fit.cover(index);
            }
        }
        let is_missing = |name: &&String| !at.value.has(name) && !under_alias.contains(&&***name);
        all.required.iter().find(is_missing).map_or(Ok(()), |name| Err(at.fault(Why::Lacks(name))))
    }

    /// Checks first the properties that have one possible value. They tell the forms of a union
    /// apart, so that the fault that is reported is one of the form that was meant.
    fn tags(&self, all: &'a Properties, at: Place<'a>) -> Step<'a> {
        for member in at.value.members().iter().filter(|member| member.value != Json::Null) {
            let Some(&own) = all.listed.get(member.name()) else { continue };
            for rule in &self.rules.schemas[own] {
                if let Rule::Among(values, _) = rule
                    && let [tag] = &values[..]
                {
                    at.part(&member.value).require(*tag == member.value, rule)?;
                }
            }
        }
        Ok(())
    }

    /// Where the type hides its errors, a property that seems to be ignored may be an alias of any
    /// field that is missing. This gives the bound that it would then break.
    fn hidden_alias(
        &mut self,
        schema: SchemaId,
        all: &'a Properties,
        at: Place<'a>,
    ) -> Option<Fault<'a>> {
        let (rules, mut found) = (self.rules, None);
        let unlisted = at.value.members().iter().filter(|it| !rules.names.contains(it.name()));
        let lacking = all.required.iter().filter(|name| !at.value.has(name));
        if !rules.is_derived || lacking.count() > unlisted.clone().count() {
            return None;
        }
        for (name, own) in all.listed.iter().filter(|(name, _)| !at.value.has(name)) {
            let mut is_lacking = all.required.contains(name);
            for member in unlisted.clone() {
                if self.aliases.as_mut()?.reading(schema, member)? == Reading::Ignored
                    && let Ok(Fit { broken, .. }) = self.visit(*own, at.part(&member.value))
                {
                    let aliases = self.aliases.as_mut()?;
                    found = found.or_else(|| broken.filter(|_| aliases.hides_errors(name, member)));
                    is_lacking = false;
                }
            }
            if is_lacking {
                return None;
            }
        }
        found
    }

    /// A server that makes every property required has its model write null for one that it omits.
    fn is_absent(&self, all: &Properties, name: &str, member: &Member) -> bool {
        self.aliases.is_some()
            && member.value == Json::Null
            && !all.required.iter().any(|required| required == name)
    }

    /// The name and the schema of the listed property that `member` is, or is an alias of.
    fn listed(
        &mut self,
        schema: SchemaId,
        (rule, all): (&'a Rule, &'a Properties),
        member: &'a Member,
        at: Place<'a>,
    ) -> Result<Option<(&'a str, SchemaId)>, Fault<'a>> {
        let find = |name: &str| all.listed.get_key_value(name).map(|(name, id)| (&**name, *id));
        let own = find(member.name());
        // If every property is there under its own name, the type refuses an alias as a duplicate.
        let may_be_alias = own.is_none() && !all.listed.keys().all(|name| at.value.has(name));
        let Some(aliases) = self.aliases.as_mut().filter(|_| may_be_alias) else { return Ok(own) };
        match aliases.reading(schema, member) {
            None => Err(self.give_up(at, "has too many properties that the schema does not list")),
            Some(Reading::Field(name)) => Ok(find(&name)),
            Some(Reading::Unclear) if !self.rules.names.contains(member.name()) => {
                Err(at.part(&member.key).fault(Why::Breaks(rule)))
            }
            Some(_) => Ok(None),
        }
    }

    /// Applies the schemas whose patterns match the member's name, and says if there may be one.
    fn by_pattern(
        &mut self,
        all: &'a Properties,
        member: &'a Member,
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Result<bool, Fault<'a>> {
        let mut is_covered = false;
        for (pattern, schema) in &all.by_pattern {
            match pattern {
                Some(pattern) if !self.matches(pattern, member.name(), at)? => continue,
                Some(_) => self.inside(*schema, at.part(&member.value), fit)?,
                None => fit.is_unsure = true,
            }
            is_covered = true;
        }
        Ok(is_covered)
    }

    fn reference(&mut self, target: SchemaId, at: Place<'a>, fit: &mut Fit<'a>) -> Step<'a> {
        let key = (target, std::ptr::from_ref(at.value), at.is_trial);
        if !self.seen.contains_key(&key) {
            let outcome = self.visit(target, at);
            self.seen.insert(key, outcome);
        }
        self.seen[&key].clone().map(|other| fit.merge(other))
    }

    fn union(
        &mut self,
        rule: &'a Rule,
        forms: &[SchemaId],
        at: Place<'a>,
        fit: &mut Fit<'a>,
    ) -> Step<'a> {
        let takes_one = matches!(rule, Rule::OneOf(_));
        let (mut sure, mut possible, mut broken) = (0, 0, None);
        let mut closest = (0, at.fault(Why::Breaks(rule)));
        for form in forms {
            match self.visit(*form, at.trial()) {
                Ok(mut other) => {
                    match other.broken.take() {
                        None => {
                            (sure, possible) = (sure + usize::from(!other.is_unsure), possible + 1)
                        }
                        // serde reads the first variant that has the shape, whatever its bounds.
                        fault if takes_one || sure == 0 => broken = broken.or(fault),
                        Some(_) => {}
                    }
                    fit.merge(other);
                }
                Err(fault) if fault.closeness(at.depth) > closest.0 => {
                    closest = (fault.closeness(at.depth), fault);
                }
                Err(_) => {}
            }
            if sure > 0 && !takes_one && fit.covered.is_empty() {
                break;
            }
        }
        // A second form for strings, as in `char` or `String`, shows that the first one's type does
        // enforce its bounds. A form for any value shows nothing.
        let has_second_string = possible > 0
            && Type::String.includes(at.value)
            && forms.iter().all(|form| !self.rules.schemas[*form].is_empty());
        if broken.is_some() && !has_second_string {
            fit.broken = fit.broken.or(broken);
            return Ok(());
        }
        match (possible, sure) {
            (0, _) => Err(closest.1),
            (_, 2..) if takes_one => Err(at.fault(Why::FitsSeveral)),
            _ => Ok(()),
        }
    }

    fn branch(&mut self, schemas: [SchemaId; 3], at: Place<'a>, fit: &mut Fit<'a>) -> Step<'a> {
        let [test, then, otherwise] = schemas;
        let Ok(tested) = self.judge(test, at.trial()) else { return self.also(otherwise, at, fit) };
        let may_be_otherwise = tested.is_unsure && self.also(otherwise, at, fit).is_ok();
        fit.merge(tested);
        self.also(then, at, fit).or_else(|fault| if may_be_otherwise { Ok(()) } else { Err(fault) })
    }

    fn uncovered(&mut self, schema: SchemaId, at: Place<'a>, fit: &mut Fit<'a>) -> Step<'a> {
        let values = at.value.members().iter().map(|member| &member.value);
        for (index, part) in values.chain(at.value.items()).enumerate() {
            if fit.covered.get(index) == Some(&false) {
                self.inside(schema, at.part(part), fit)?;
                fit.cover(index);
            }
        }
        Ok(())
    }
}
