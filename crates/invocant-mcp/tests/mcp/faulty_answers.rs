//! No answer, however it is written, leaves its call waiting.

use futures::executor::block_on;
use invocant_mcp::McpErrorKind;
use serde_json::json;

use crate::support::{all_three, both, call, kind};

fn answer(text: &str, more: &str) -> String {
    let result = format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]{more}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#)
}

#[test]
fn an_answer_that_is_almost_json_gives_its_text() {
    for (server, _http) in all_three(json!({"names": ["verbatim"]})) {
        let mcp = block_on(server.connect()).unwrap();
        for (sent, text) in [
            (answer(r"cut \ud83d", ""), "cut \u{fffd}"),
            (
                answer(r"\ude00\ud83d\ude00\\ud83d \ud83d\u00e9語", ""),
                "\u{fffd}😀\\ud83d \u{fffd}é語",
            ),
            (answer("a\tb", ""), "a\tb"),
            (
                answer(r#"\"NaN\""#, r#","structuredContent":{"a":[NaN,-Infinity,Infinity,-1]}"#),
                "\"NaN\"\n{\"a\":[null,null,null,-1]}",
            ),
            (format!("loading \"x {{}} {{\"a\":1}}...{}", answer("a", "")), "a"),
            (format!("{} done", answer("a", "")), "a"),
        ] {
            let result = block_on(call(&mcp, "verbatim", json!({"text": sent})));
            assert_eq!(result.unwrap().text(), text, "{sent}");
        }
    }
}

#[test]
fn an_answer_that_cannot_be_read_fails_its_call_at_once() {
    let deep = "[".repeat(1000) + &"]".repeat(1000);
    for (server, _http) in all_three(json!({"names": ["verbatim"]})) {
        let mcp = block_on(server.connect()).unwrap();
        for sent in [
            r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"ty"#.to_owned(),
            r#"{"jsonrpc": "2.0", "id": ID, "error": "boom"}"#.to_owned(),
            format!(r#"{{"result":{{"id":0,"a":{deep}}},"jsonrpc":"2.0","id":ID}}"#),
            r#"{"result":{"id":0,"a":1e999},"id":ID,"jsonrpc":"2.0"}"#.to_owned(),
        ] {
            let error = block_on(call(&mcp, "verbatim", json!({"text": sent}))).unwrap_err();
            assert_eq!(kind(&error), McpErrorKind::Protocol, "{sent}: {error}");
            assert!(error.model_text().contains("may have taken effect"));
        }
    }
}

#[test]
fn what_a_child_logs_to_its_output_answers_no_call() {
    let [(server, _), _] = both(json!({"names": ["verbatim"]}));
    let mcp = block_on(server.connect()).unwrap();
    let lines = [
        r#"got {"jsonrpc":"2.0","id":ID,"method":"tools/call","params":{"result":1}}"#,
        r#"{"id":ID,"result":"a line of a JSON log"}"#,
        r#"["jsonrpc", ID]"#,
        &answer("real", ""),
    ];
    let result = block_on(call(&mcp, "verbatim", json!({"text": lines.join("\n")})));
    assert_eq!(result.unwrap().text(), "real");
}

#[test]
fn input_required_is_driven_to_its_end() {
    let form = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    let elicit = json!({"q": {"method": "elicitation/create", "params": form}});
    let sample = json!({"q": {
        "method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1},
    }});
    for (server, _http) in both(json!({"names": ["rounds"], "modern": true})) {
        let mcp = block_on(server.connect()).unwrap();
        let run = |rounds: u32, ask| {
            block_on(call(&mcp, "rounds", json!({"rounds": rounds, "ask": ask})))
        };
        assert_eq!(run(2, &json!(null)).unwrap().text(), "round 2: null");
        assert_eq!(run(16, &elicit).unwrap().text(), r#"round 16: {"q":{"action":"decline"}}"#);
        assert!(run(17, &elicit).unwrap_err().model_text().contains("needs input from the user"));
        assert!(run(1, &sample).unwrap_err().model_text().contains("needs to use a model"));
    }
}
