//! `mcp.json`.

use futures::executor::block_on;
use invocant_core::{Agent, Reply};
use invocant_mcp::{McpConfig, McpErrorKind};
use invocant_testing::ScriptedModel;
use serde_json::{Value, json};

use crate::serve::{Http, command};
use crate::support::{call, names};

#[test]
fn both_kinds_of_server_are_read_with_their_variables_and_kept_apart() {
    let (http, mock) = (Http::start(json!({})), command(json!({})));
    let arguments = Vec::from_iter(mock.get_args().map(|it| it.to_str()));
    let file = json!({"mcpServers": {
        "my files": {
            "command": mock.get_program().to_str(), "args": arguments, "cwd": "${workspaceFolder}",
            "env": {
                "MOCK_SETTINGS": "{}", "PORT": 80, "KEY": "${input:key}",
                "MIXED": "${env:CARGO_PKG_NAME}/${CARGO_PKG_NAME}/${NOT_SET_ANYWHERE:-a:b}/$HOME",
                "EDITORS": "${workspaceFolderBasename}${/}${pathSeparator}",
            },
            "includeTools": ["variables", "exit"], "excludeTools": ["exit"],
        },
        "off": {"command": "nothing", "disabled": true},
        "wiki": {"type": "http", "url": "${URL}", "headers": {"Authorization": "Bearer ${input:key}"}},
    }});
    let config = McpConfig::from_json(&file.to_string()).unwrap();
    let config = config.variable("input:key", "sk-${HOME}").variable("URL", &http.url);
    assert!(!format!("{config:?}").contains("sk-"));
    let connections = config.servers().into_iter().map(|it| block_on(it.connect()).unwrap());
    let [files, wiki] = &Vec::from_iter(connections)[..] else { panic!() };

    assert_eq!(names(files), ["my_files_variables"]);
    let variables = block_on(call(files, "my_files_variables", json!({}))).unwrap();
    let variables: Value = variables.text().parse().unwrap();
    assert_eq!((&variables["KEY"], &variables["PORT"]), (&json!("sk-${HOME}"), &json!("80")));
    assert_eq!(variables["MIXED"], "invocant-mcp/invocant-mcp/a:b/$HOME");
    assert_eq!(variables["EDITORS"], "invocant-mcp//");
    assert_eq!(names(wiki)[0], "wiki_answer");
    assert_eq!(http.requests_with("tools/list")[0]["authorization"], "Bearer sk-${HOME}");
}

#[test]
fn keys_that_differ_only_in_punctuation_give_their_tools_different_names() {
    let http = Http::start(json!({}));
    let entry = json!({"url": http.url, "includeTools": ["answer"]});
    let file = json!({"servers": {"my wiki": entry, "my.wiki": entry, "my_wiki": entry}});
    let servers = McpConfig::from_json(&file.to_string()).unwrap().servers();
    let connections = Vec::from_iter(servers.into_iter().map(|it| block_on(it.connect()).unwrap()));
    let agent = Agent::builder("clerk", ScriptedModel::new([Reply::text("Done.")]));
    connections.iter().fold(agent, |agent, it| agent.toolset(it.toolset())).build().unwrap();
    // A key that needs no change keeps its prefix.
    assert_eq!(names(&connections[2]), ["my_wiki_answer"]);
    assert!(connections.iter().all(|it| names(it)[0].starts_with("my_wiki_")));
}

#[test]
fn each_error_names_its_server_and_quotes_no_value() {
    let http = Http::start(json!({"raw": "401 No|"}));
    for (entry, why) in [
        (
            json!({"command": "x", "args": ["hush${NOT_SET_ANYWHERE}"]}),
            "\"NOT_SET_ANYWHERE\" is not set",
        ),
        (json!({"command": "x", "args": ["${hush"]}), "has no `}`"),
        (json!({"command": "x", "args": ["${}${a=b}"]}), "is not set"),
        (json!({"command": "x", "args": "hush"}), "\"args\" must be a list"),
        (json!({"command": "x", "env": {"A": ["hush"]}}), "must be text"),
        (json!({"command": "x", "envFile": "hush"}), "not supported"),
        (json!({"command": "x", "url": http.url}), "needs either"),
        (json!("hush"), "needs either"),
        (json!({"type": "sse", "url": http.url}), "streamable HTTP"),
        (json!({"url": "hush"}), "must be whole"),
        (json!({"url": http.url, "headers": {"a: hush": ""}}), "one word"),
        (json!({"url": http.url}), "HTTP 401"),
        (json!({"command": "no-such-program", "args": ["hush"]}), "is installed"),
        (json!({"command": "no-such-program --stdio"}), "each argument apart"),
        (json!({"command": "~/no-such-program"}), "No shell runs"),
        (json!({"command": "sh", "cwd": "/no/such/hush"}), "working directory does not exist"),
    ] {
        let config =
            McpConfig::from_json(&json!({"servers": {"wiki": entry}}).to_string()).unwrap();
        let error = block_on(config.servers().remove(0).connect()).unwrap_err().to_string();
        assert!(error.starts_with("MCP server \"wiki\"") && error.contains(why), "{error}");
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn a_file_may_have_a_byte_order_mark_comments_and_trailing_commas() {
    let text = r#"// Ours.
        {"servers": { /* é, "x": */ "a\"//b,}": {"command": "x", "args": ["",], }, // last
        },}"#;
    let servers = McpConfig::from_json(&format!("\u{feff}{text}")).unwrap().servers();
    assert_eq!(Vec::from_iter(servers.iter().map(|it| it.name())), [Some("a\"//b,}")]);
}

#[test]
fn a_file_may_be_utf16() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}{\"servers\": {\"café\": {\"command\": \"x\"}}}";
    std::fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(McpConfig::read(&file).unwrap().servers()[0].name(), Some("café"));
}

#[test]
fn a_file_that_cannot_be_used_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, large) = (folder.path().join("mcp.json"), " ".repeat((1 << 20) + 1));
    for (text, why) in [
        (None, "os error 2"),
        (Some("/*\n*/{\"servers\": hush}"), "line 2"),
        (Some("{} /* \"\\"), "line 1"),
        (Some("\"\\"), "EOF"),
        (Some("[]"), "mcpServers"),
        (Some(&*large), "1 MiB"),
    ] {
        text.inspect(|text| std::fs::write(&path, text).unwrap());
        let error = McpConfig::read(&path).unwrap_err();
        assert_eq!(error.kind(), McpErrorKind::InvalidSetting);
        assert!(
            error.to_string().contains("mcp.json") && error.to_string().contains(why),
            "{error}"
        );
    }
}
