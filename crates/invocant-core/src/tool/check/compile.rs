//! Turns a JSON Schema into rules. It reads draft 2020-12, and the older spellings that servers
//! still send. A keyword that it does not know is an annotation, as the standard says.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::BTreeMap;

use serde_json::Value;

use super::json::Json;
use super::number::Number;
use super::pattern::Pattern;
use super::references::{Located, References};
use super::rule::{Properties, Rule, Rules, SchemaId, Type};

static ANYTHING: Value = Value::Bool(true);

pub(super) fn compile(root: &Value, is_derived: bool) -> Result<Rules, String> {
    let mut compiler = Compiler {
        rules: Rules { is_derived, ..Rules::default() },
        references: References::new(root),
        is_old_draft: root["$schema"].as_str().is_some_and(|draft| draft.contains("/draft-0")),
        ids: BTreeMap::new(),
        waiting: Vec::new(),
        current: Located::root(root),
        made: Vec::new(),
    };
    compiler.id_of(Located::root(root));
    // A list of work in place of recursion, so that no schema can overflow the stack.
    while let Some((id, located)) = compiler.waiting.pop() {
        compiler.current = located;
        compiler.add_rules().map_err(|why| format!("its schema is not valid: {why}"))?;
        compiler.rules.schemas[id] = std::mem::take(&mut compiler.made);
    }
    if has_endless_loop(&compiler.rules.schemas) {
        return Err("its schema is not valid: a `$ref` refers to itself without end".to_owned());
    }
    Ok(compiler.rules)
}

struct Compiler<'a> {
    rules: Rules,
    references: References<'a>,
    /// Up to draft 7, the keywords beside a `$ref` do not count.
    is_old_draft: bool,
    ids: BTreeMap<*const Value, SchemaId>,
    waiting: Vec<(SchemaId, Located<'a>)>,
    current: Located<'a>,
    /// The rules of `current`.
    made: Vec<Rule>,
}

impl<'a> Compiler<'a> {
    fn id_of(&mut self, located: Located<'a>) -> SchemaId {
        *self.ids.entry(located.schema).or_insert_with(|| {
            self.waiting.push((self.rules.schemas.len(), located));
            self.rules.schemas.push(Vec::new());
            self.rules.schemas.len() - 1
        })
    }

    /// What `read` makes of a keyword, if the current schema has it.
    fn keyword<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&mut Self, &'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.current.schema.get(name) else { return Ok(None) };
        // Go writes an empty list or map as null.
        if value.is_null() && matches!(name, "required" | "properties") {
            return Ok(None);
        }
        read(self, value).map(Some).ok_or_else(|| format!("`{name}` must be {expected}"))
    }

    fn inner(&mut self, schema: &'a Value) -> Option<SchemaId> {
        (schema.is_object() || schema.is_boolean()).then(|| self.id_of(self.current.inner(schema)))
    }

    fn schema(&mut self, name: &str) -> Result<Option<SchemaId>, String> {
        self.keyword(name, "a schema", Self::inner)
    }

    fn schemas(&mut self, name: &str) -> Result<Option<Vec<SchemaId>>, String> {
        self.keyword(name, "a list of schemas", |this, list| {
            list.as_array()?.iter().map(|each| this.inner(each)).collect()
        })
    }

    /// The schemas of a keyword that has one for each name. A list of names in place of a schema
    /// requires those properties.
    fn named_schemas(&mut self, name: &str) -> Result<Vec<(String, SchemaId)>, String> {
        let takes_names = matches!(name, "dependencies" | "dependentRequired");
        let named = self.keyword(name, "an object of schemas", |this, all| {
            let mut id_of = |each| match names(each).filter(|_| takes_names) {
                Some(required) => {
                    let properties = Properties { required, ..Properties::default() };
                    this.rules.schemas.push(vec![Rule::Properties(properties)]);
                    Some(this.rules.schemas.len() - 1)
                }
                None => this.inner(each),
            };
            all.as_object()?.iter().map(|(name, each)| Some((name.clone(), id_of(each)?))).collect()
        });
        Ok(named?.unwrap_or_default())
    }

    fn count(&mut self, name: &str) -> Result<Option<u64>, String> {
        self.keyword(name, "an integer that is not negative", |_, count| {
            let float = count.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
            float.map(|count| count as u64)
        })
    }

    fn pattern(&mut self, source: &str) -> Option<Pattern> {
        Pattern::new(source).map_err(|why| self.rules.unchecked_pattern = Some(why)).ok()
    }

    fn add_bound(&mut self, rule: Option<Rule>) {
        let is_derived = self.rules.is_derived;
        let mark = |rule| if is_derived { Rule::Unenforced(Box::new(rule)) } else { rule };
        self.made.extend(rule.map(mark));
    }

    fn add_rules(&mut self) -> Result<(), String> {
        let keywords = match self.current.schema {
            Value::Object(keywords) => keywords,
            Value::Bool(allows) => {
                self.made.extend((!allows).then_some(Rule::Never));
                return Ok(());
            }
            _ => return Err("a schema must be an object, true or false".to_owned()),
        };
        if keywords.contains_key("$dynamicRef") || keywords.contains_key("$recursiveRef") {
            return Err("`$dynamicRef` and `$recursiveRef` are not supported: use `$ref`".into());
        }
        if self.is_old_draft && keywords.contains_key("$ref") {
            return self.add_reference();
        }
        self.add_values()?;
        self.add_numbers()?;
        self.add_sizes()?;
        self.add_items()?;
        self.add_properties()?;
        self.add_reference()?;
        self.add_combinations()?;
        // These come last, since they go by what all the others have covered.
        for (name, of) in
            [("unevaluatedItems", Type::Array), ("unevaluatedProperties", Type::Object)]
        {
            if let Some(schema) = self.schema(name)? {
                self.rules.tracks_coverage = true;
                self.made.push(Rule::Unevaluated(of, schema));
            }
        }
        Ok(())
    }

    fn add_values(&mut self) -> Result<(), String> {
        let types = self.keyword("type", "one or more of JSON's types", |this, types| {
            let mut types: Vec<Type> = match types.as_str() {
                Some(name) => vec![Type::named(name)?],
                None => {
                    names(types)?.iter().map(|name| Type::named(name)).collect::<Option<_>>()?
                }
            };
            // This is how OpenAPI 3.0 allows null, and many servers are made from such a description.
            types.extend((this.current.schema["nullable"] == true).then_some(Type::Null));
            Some(Rule::Type(types))
        })?;
        let one = self.keyword("const", "a value", |_, one| among(std::slice::from_ref(one)))?;
        let several = self.keyword("enum", "a list", |_, all| among(all.as_array()?))?;
        let pattern = self.keyword("pattern", "a string", |this, source| {
            Some(Rule::Pattern(this.pattern(source.as_str()?), source.as_str()?.to_owned()))
        })?;
        self.made.extend([types, one, several].into_iter().flatten());
        self.add_bound(pattern);
        Ok(())
    }

    fn add_numbers(&mut self) -> Result<(), String> {
        let schema = self.current.schema;
        let is_f32 = self.rules.is_derived && schema["format"] == "float";
        for (name, exclusive, wrong) in
            [("minimum", "exclusiveMinimum", Less), ("maximum", "exclusiveMaximum", Greater)]
        {
            let mut add = |name, is_exclusive| {
                let read = |_: &mut Self, limit: &Value| {
                    bound(limit.to_string(), wrong, is_exclusive, is_f32)
                };
                self.keyword(name, "a number", read).map(|rule| self.add_bound(rule))
            };
            // In draft 4 the second keyword is a flag on the first.
            add(name, schema[exclusive] == true)?;
            if !schema[exclusive].is_boolean() {
                add(exclusive, true)?;
            }
        }
        let multiple = self.keyword("multipleOf", "a number above 0", |_, divisor| {
            let shown = divisor.to_string();
            Some(Rule::MultipleOf(Number::read(&shown).filter(Number::is_divisor)?, shown))
        })?;
        self.add_bound(multiple);
        if let Some(format) = schema["format"].as_str()
            && let Some((min, max)) = range_of(format)
        {
            let range = [bound(min, Less, false, false), bound(max, Greater, false, false)];
            // serde refuses an integer that its type cannot hold, but makes such a float infinite.
            match format.contains("int") {
                true => {
                    self.made.extend([Rule::Whole].into_iter().chain(range.into_iter().flatten()))
                }
                false => range.into_iter().for_each(|rule| self.add_bound(rule)),
            }
        }
        Ok(())
    }

    fn add_sizes(&mut self) -> Result<(), String> {
        for (of, min, max) in [
            (Type::String, "minLength", "maxLength"),
            (Type::Array, "minItems", "maxItems"),
            (Type::Object, "minProperties", "maxProperties"),
        ] {
            let (min, max) = (self.count(min)?, self.count(max)?);
            for (limit, wrong) in [(min, Less), (max, Greater)] {
                let rule = limit.map(|limit| Rule::Size { of, limit, wrong });
                // serde does know the length of a tuple or an array.
                match of == Type::Array && min == max {
                    true => self.made.extend(rule),
                    false => self.add_bound(rule),
                }
            }
        }
        Ok(())
    }

    fn add_items(&mut self) -> Result<(), String> {
        let (first, rest) = match self.current.schema["items"].is_array() {
            true => (self.schemas("items")?, self.schema("additionalItems")?),
            false => (self.schemas("prefixItems")?, self.schema("items")?),
        };
        if first.is_some() || rest.is_some() {
            self.made.push(Rule::Items { first: first.unwrap_or_default(), rest });
        }
        if let Some(schema) = self.schema("contains")? {
            let min = self.count("minContains")?.unwrap_or(1);
            let max = self.count("maxContains")?.unwrap_or(u64::MAX);
            self.add_bound(Some(Rule::Contains { schema, min, max }));
        }
        if self.keyword("uniqueItems", "true or false", |_, flag| flag.as_bool())? == Some(true) {
            self.add_bound(Some(Rule::Unique));
        }
        Ok(())
    }

    fn add_properties(&mut self) -> Result<(), String> {
        let mut all = Properties { rest: self.schema("additionalProperties")?, ..<_>::default() };
        all.listed.extend(self.named_schemas("properties")?);
        self.rules.names.extend(all.listed.keys().cloned());
        for (source, schema) in self.named_schemas("patternProperties")? {
            all.by_pattern.push((self.pattern(&source), schema));
        }
        // In draft 3, `required` is a flag in the property's own schema.
        let schema = self.current.schema;
        if !schema["required"].is_boolean() {
            let required = self.keyword("required", "a list of names", |_, list| names(list))?;
            all.required = required.unwrap_or_default();
        }
        let is_flagged = |name: &&String| schema["properties"][name]["required"] == true;
        all.required.extend(all.listed.keys().filter(is_flagged).cloned());
        if all.rest.is_some() || all.listed.len() + all.by_pattern.len() + all.required.len() > 0 {
            self.made.push(Rule::Properties(all));
        }
        let names = self.schema("propertyNames")?;
        self.made.extend(names.map(Rule::Names));
        for keyword in ["dependentRequired", "dependentSchemas", "dependencies"] {
            for (name, schema) in self.named_schemas(keyword)? {
                self.made.push(Rule::Dependent(name, schema));
            }
        }
        Ok(())
    }

    fn add_reference(&mut self) -> Result<(), String> {
        if let Some(reference) = self.keyword("$ref", "a string", |_, text| text.as_str())? {
            let target = self.references.resolve(self.current, reference);
            let missing = || format!("the `$ref` to `{reference:.100}` names no part of it");
            let target = self.id_of(target.ok_or_else(missing)?);
            self.made.push(Rule::Reference(target));
        }
        Ok(())
    }

    fn add_combinations(&mut self) -> Result<(), String> {
        let rules = [
            self.schemas("allOf")?.map(Rule::AllOf),
            self.schemas("anyOf")?.map(Rule::AnyOf),
            self.schemas("oneOf")?.map(Rule::OneOf),
            self.schema("not")?.map(Rule::Not),
        ];
        self.made.extend(rules.into_iter().flatten());
        if let Some(test) = self.schema("if")? {
            let anything = self.id_of(Located::root(&ANYTHING));
            let then = self.schema("then")?.unwrap_or(anything);
            let otherwise = self.schema("else")?.unwrap_or(anything);
            self.made.push(Rule::If { test, then, otherwise });
        }
        Ok(())
    }
}

fn names(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|name| name.as_str().map(str::to_owned)).collect()
}

fn among(values: &[Value]) -> Option<Rule> {
    let texts = Vec::from_iter(values.iter().map(Value::to_string));
    let mut values: Vec<_> =
        texts.iter().map(|text| Json::read(text).ok()).collect::<Option<_>>()?;
    values.sort_unstable();
    Some(Rule::Among(values, texts.join(", ")))
}

fn bound(shown: String, wrong: Ordering, is_exclusive: bool, is_f32: bool) -> Option<Rule> {
    Some(Rule::Bound { limit: Number::read(&shown)?, shown, wrong, is_exclusive, is_f32 })
}

/// The least and the greatest value of a numeric format.
fn range_of(format: &str) -> Option<(String, String)> {
    let symmetric = |max: &str| Some((format!("-{max}"), max.to_owned()));
    let spare_bits = match format.strip_prefix('u').unwrap_or(format) {
        "int8" => 120,
        "int16" => 112,
        "int32" => 96,
        "int64" | "int" => 64,
        "int128" => 0,
        _ if format == "float" => return symmetric("3.4028235e38"),
        _ if format == "double" => return symmetric("1.7976931348623157e308"),
        _ => return None,
    };
    Some(match format.starts_with('u') {
        true => ("0".to_owned(), (u128::MAX >> spare_bits).to_string()),
        false => ((i128::MIN >> spare_bits).to_string(), (i128::MAX >> spare_bits).to_string()),
    })
}

/// Whether a schema comes back to itself without going into a part of the value. It removes each
/// schema that nothing leads to, and only those in or behind such a loop then remain.
fn has_endless_loop(schemas: &[Vec<Rule>]) -> bool {
    let targets = |id: SchemaId| schemas[id].iter().flat_map(Rule::in_place);
    let mut ways_in = vec![0_usize; schemas.len()];
    (0..schemas.len()).flat_map(targets).for_each(|target| ways_in[target] += 1);
    let mut free = Vec::from_iter((0..schemas.len()).filter(|&id| ways_in[id] == 0));
    while let Some(id) = free.pop() {
        for target in targets(id) {
            ways_in[target] -= 1;
            free.extend((ways_in[target] == 0).then_some(target));
        }
    }
    ways_in.iter().any(|&ways| ways > 0)
}
