//! Writes a schema with its properties in the order in which they were declared.
//!
//! A model fills in an object from its first property to its last, so `reasoning` before `answer`
//! matters. A `serde_json::Value` sorts its keys, and the feature that stops it would change every
//! map in the user's program. So the order is found again from the lists that keep it: `required`,
//! and the field names that a derived `Deserialize` passes to its deserializer.

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// A schema, or any part of one, to be serialized in order.
pub(super) struct InOrder<'a> {
    pub(super) schema: &'a Value,
    /// The same part of a schema whose `required` also lists the optional properties, or null.
    pub(super) guide: &'a Value,
    /// The declared fields, where they are known for certain.
    pub(super) fields: &'a [&'a str],
}

impl<'a> InOrder<'a> {
    fn part(schema: &'a Value, guide: &'a Value) -> Self {
        Self { schema, guide, fields: &[] }
    }

    fn properties(&self, properties: &'a Map<String, Value>) -> Properties<'a> {
        let mut sorted = Vec::from_iter(properties);
        // Keys that are not sorted were kept in their order, by the feature `preserve_order`.
        if sorted.is_sorted_by_key(|(name, _)| name) {
            let declared = self.fields.iter().copied().chain(required(self.guide));
            let declared = Vec::from_iter(declared.chain(required(self.schema)));
            sorted.sort_by_cached_key(|(name, _)| {
                declared.iter().position(|each| each == name).unwrap_or(usize::MAX)
            });
        }
        Properties { sorted, guide: &self.guide["properties"] }
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;

        match self.schema {
            Value::Array(items) => serializer.collect_seq(
                items.iter().enumerate().map(|(index, item)| Self::part(item, &self.guide[index])),
            ),
            Value::Object(keywords) => {
                let mut map = serializer.serialize_map(Some(keywords.len()))?;
                for (keyword, value) in keywords {
                    match value.as_object().filter(|_| keyword == "properties") {
                        Some(all) => map.serialize_entry(keyword, &self.properties(all))?,
                        None => {
                            map.serialize_entry(keyword, &Self::part(value, &self.guide[keyword]))?
                        }
                    }
                }
                map.end()
            }
            plain => plain.serialize(serializer),
        }
    }
}

struct Properties<'a> {
    sorted: Vec<(&'a String, &'a Value)>,
    guide: &'a Value,
}

impl Serialize for Properties<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let properties = self.sorted.iter();
        serializer.collect_map(
            properties.map(|&(name, schema)| (name, InOrder::part(schema, &self.guide[name]))),
        )
    }
}

/// The fields of `T` as they were declared, or none if it is not a plain struct.
pub(super) fn fields_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut fields: &[&str] = &[];
    drop(T::deserialize(FieldNames(&mut fields)));
    fields
}

/// A deserializer that notes the names that it is asked for, and then fails.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> de::Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the names of the fields were wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
