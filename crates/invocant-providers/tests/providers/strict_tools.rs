//! A server holds arguments to their schema wherever that takes no call away from the model.

use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

/// How many tools were strict. At Gemini it is all or none, which counts as one.
fn strict_among(mut talk: Talk, schemas: Vec<Value>) -> usize {
    let tools = schemas.into_iter().enumerate().map(|(at, schema)| echo(&format!("f{at}"), schema));
    talk.tools = tools.collect();
    talk.say("Try 3.");
    talk.assert_only_grew(0);
    [r#""strict":true"#, "VALIDATED"]
        .map(|sign| talk.sent_text().matches(sign).count())
        .iter()
        .sum()
}

fn number_and(other: Value) -> Value {
    json!({"properties": {"n": {"type": "integer"}, "other": other}, "required": ["n"]})
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// How many.
    count: u8,
}

#[test]
fn a_plain_struct_is_strict_on_every_protocol_and_its_bounds_are_still_told() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        talk.tools =
            vec![Tool::new(
                "f",
                "Order",
                |order: Order| async move { Ok(order.count.to_string()) },
            )];
        assert_eq!(talk.say("Try 3."), "The tool says 3.");
        let sent = talk.sent_text();
        assert!(sent.contains(r#""strict":true"#) || sent.contains("VALIDATED"), "{protocol:?}");
        assert!(sent.contains("How many.") && sent.contains("255"), "{sent}");
    }
}

#[test]
fn a_schema_is_not_strict_where_that_would_take_calls_away() {
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    for protocol in ALL {
        for other in [map.clone(), json!({"type": "object"}), json!({})] {
            assert_eq!(strict_among(Talk::new(protocol), vec![number_and(other)]), 0);
        }
        let optional = number_and(json!({"type": ["string", "null"]}));
        let is_strict = !matches!(protocol, Chat | Responses);
        assert_eq!(strict_among(Talk::new(protocol), vec![optional]), usize::from(is_strict));
    }
    assert_eq!(strict_among(Talk::new(Messages), vec![json!({})]), 0);
}

#[test]
fn claudes_limits_on_all_tools_together_leave_the_later_ones_loose() {
    for protocol in [Messages, Converse] {
        let (plain, nullable) = (json!({"type": "string"}), json!({"type": ["string", "null"]}));
        assert_eq!(strict_among(Talk::new(protocol), vec![number_and(plain); 30]), 20);
        assert_eq!(strict_among(Talk::new(protocol), vec![number_and(nullable); 30]), 16);
    }
}

#[test]
fn a_model_is_asked_only_if_it_is_known_to_be_able() {
    let schemas = || vec![json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]})];
    let correct =
        |talk: Talk, to| talk.changed(|model| model.dialect(move |it| it.strict_tools(to)));
    assert_eq!(strict_among(Talk::with(Chat, "m").at(URL), schemas()), 0);
    assert_eq!(strict_among(Talk::with(Messages, "claude-sonnet-4-20250514"), schemas()), 0);
    assert_eq!(strict_among(correct(Talk::with(Chat, "m").at(URL), true), schemas()), 1);
    assert_eq!(strict_among(correct(Talk::new(Responses), false), schemas()), 0);
}
