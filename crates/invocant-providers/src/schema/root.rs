//! Turns a union at a schema's root, which the vendors refuse, into one object.
//!
//! The object has the properties of every variant, and its description lists the variants. It
//! allows more than the union did, which is safe: the tool parses its arguments in any case.

use indexmap::IndexMap;

use super::node::{Members, Node};

/// The keywords that OpenAI or Anthropic refuses at the root.
pub(super) const REFUSED: [&str; 7] = ["oneOf", "anyOf", "allOf", "$ref", "enum", "const", "not"];

/// References can form a loop, or double the work at each level.
const MAX_STEPS: usize = 4096;
const MAX_DEPTH: usize = 32;

type Failure = &'static str;

/// What a schema says of an object.
#[derive(Default)]
struct Shape<'a> {
    /// Each schema that a property has in some variant.
    properties: IndexMap<&'a str, Vec<&'a Node>>,
    required: Vec<&'a str>,
    variants: Vec<String>,
}

pub(super) fn flatten(root: &Node) -> Result<Node, Failure> {
    let shape = Reader { root, steps: 0 }.shape(root, 0)?;
    let shape = shape.ok_or("its schema allows no JSON object, and arguments are always one")?;
    let mut keywords = root.members().cloned().unwrap_or_default();
    keywords.retain(|keyword, _| !REFUSED.contains(&keyword.as_str()));
    keywords.shift_remove("unevaluatedProperties");

    let properties = shape.properties.iter().map(|(name, all)| ((*name).to_owned(), either(all)));
    keywords.insert("type".to_owned(), "object".into());
    keywords.insert("properties".to_owned(), Node::Object(Members::from_iter(properties)));
    let required = shape.required.iter().map(|name| Node::from(*name));
    keywords.insert("required".to_owned(), Node::Array(required.collect()));
    if !shape.variants.is_empty() {
        let said = root.get("description").as_str().unwrap_or_default();
        let description = format!("{said}\nUse one of these forms:\n{}", shape.variants.join("\n"));
        keywords.insert("description".to_owned(), description.trim_start().into());
    }
    Ok(Node::Object(keywords))
}

struct Reader<'a> {
    root: &'a Node,
    steps: usize,
}

impl<'a> Reader<'a> {
    /// `None` if no object fits `schema`.
    fn shape(&mut self, schema: &'a Node, depth: usize) -> Result<Option<Shape<'a>>, Failure> {
        self.steps += 1;
        if self.steps > MAX_STEPS || depth > MAX_DEPTH {
            return Err("the union at the root of its schema refers to itself, or is too large");
        } else if !schema.get("type").is_null() && !schema.has_type("object") {
            return Ok(None);
        }
        let own = schema.get("properties").members().into_iter().flatten();
        let mut shape = Shape {
            properties: own.map(|(name, property)| (name.as_str(), vec![property])).collect(),
            required: schema.get("required").elements().iter().filter_map(Node::as_str).collect(),
            variants: Vec::new(),
        };
        let target = schema.get("$ref").as_str().map(|path| self.resolve(path)).transpose()?;
        for part in schema.get("allOf").elements().iter().chain(target) {
            let Some(part) = self.shape(part, depth + 1)? else { return Ok(None) };
            shape.require(&part.required);
            shape.absorb(part);
        }
        for union in ["oneOf", "anyOf"].map(|keyword| schema.get(keyword).elements()) {
            let mut common: Option<Vec<&str>> = None;
            for variant in union {
                let Some(part) = self.shape(variant, depth + 1)? else { continue };
                common
                    .get_or_insert_with(|| part.required.clone())
                    .retain(|name| part.required.contains(name));
                shape.variants.push(part.describe(variant));
                shape.absorb(part);
            }
            match common {
                Some(common) => shape.require(&common),
                None if union.is_empty() => {}
                None => return Ok(None),
            }
        }
        Ok(Some(shape))
    }

    fn resolve(&self, reference: &str) -> Result<&'a Node, Failure> {
        let path = reference.strip_prefix("#/").map(|path| path.split('/'));
        let target = path.map(|path| path.fold(self.root, |node, name| node.get(name)));
        target
            .filter(|target| !target.is_null())
            .ok_or("a $ref at the root of its schema leads nowhere")
    }
}

impl<'a> Shape<'a> {
    fn require(&mut self, names: &[&'a str]) {
        for name in names {
            if !self.required.contains(name) {
                self.required.push(name);
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        self.variants.extend(other.variants);
        for (name, schemas) in other.properties {
            let known = self.properties.entry(name).or_default();
            for schema in schemas {
                if !known.contains(&schema) {
                    known.push(schema);
                }
            }
        }
    }

    /// One line, such as `- {action: "add", a, b, note?} Adds two numbers.`
    fn describe(&self, variant: &Node) -> String {
        let required_alone =
            self.required.iter().filter(|name| !self.properties.contains_key(*name));
        let properties = self.properties.iter().map(|(name, schemas)| match &schemas[..] {
            [only] if let Some(tag) = constant(only) => format!("{name}: {}", tag.to_json()),
            _ if self.required.contains(name) => (*name).to_owned(),
            _ => format!("{name}?"),
        });
        let names = Vec::from_iter(properties.chain(required_alone.map(|name| (*name).to_owned())));
        let said = variant.get("description").as_str().unwrap_or_default();
        format!("- {{{}}} {said}", names.join(", ")).trim_end().to_owned()
    }
}

/// The one value that `schema` allows, as an enum's tag has.
fn constant(schema: &Node) -> Option<&Node> {
    match schema.get("enum").elements() {
        [only] => Some(only),
        _ => Some(schema.get("const")).filter(|value| !value.is_null()),
    }
}

/// A schema that allows what any of `schemas` does.
fn either(schemas: &[&Node]) -> Node {
    let tags =
        schemas.iter().map(|schema| constant(schema).filter(|tag| tag.as_str().is_some()).cloned());
    match (schemas, tags.collect::<Option<_>>()) {
        ([only], _) => (*only).clone(),
        (_, Some(tags)) => Node::object([("type", "string".into()), ("enum", Node::Array(tags))]),
        _ => Node::object([("anyOf", Node::Array(schemas.iter().copied().cloned().collect()))]),
    }
}
