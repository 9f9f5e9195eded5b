use invocant_core::{Agent, Content, Reply};
use invocant_mcp::McpErrorKind;
use invocant_testing::ScriptedModel;
use serde_json::{Value, json};

use crate::support::{Host, both, go, result};

on_each_executor!(
    resources_are_listed_and_read_by_the_application_and_by_a_model,
    a_prompt_is_listed_and_filled_in,
    a_server_without_them_has_empty_lists_and_refuses_a_read,
);

async fn resources_are_listed_and_read_by_the_application_and_by_a_model(host: Host) {
    let listed =
        (0..150).map(|n| json!({"uri": format!("doc:{n}"), "name": "d", "mimeType": "a/b"}));
    let results = json!({
        "resources/list": {"resources": Vec::from_iter(listed.chain([json!({"uri": 7})]))},
        "resources/templates/list": {"resourceTemplates": [
            {"uriTemplate": "doc:{n}", "name": "any", "description": "By number"},
        ]},
        "resources/read": {"contents": [
            {"uri": "doc:1", "text": "PARAMS"},
            {"uri": "doc:2", "mimeType": "image/png", "blob": "AAEC"},
        ]},
    });
    for (server, _http) in both(json!({"results": results})) {
        let mcp = server.prefix("wiki_").connect().await.unwrap();
        let resources = mcp.resources().await.unwrap();
        assert_eq!((resources.len(), resources[1].uri()), (150, "doc:1"));
        assert_eq!(resources[1].media_type(), Some("a/b"));
        assert_eq!(mcp.resource_templates().await.unwrap()[0].uri(), "doc:{n}");
        let read = mcp.read_resource("doc:1").await.unwrap();
        assert_eq!(read[0].text().unwrap().parse::<Value>().unwrap()["uri"], "doc:1");
        assert_eq!((read[1].text(), read[1].bytes()), (None, &[0, 1, 2][..]));
        assert_eq!(Content::from(read[1].clone()).images().len(), 1);

        let ask = async |tool: &str, arguments: &str| {
            let model = ScriptedModel::new([Reply::tool_call(tool, arguments), Reply::text("Ok")]);
            let agent = Agent::builder("reader", model).tools(mcp.resource_tools());
            result(&host.runtime().invoke(go(agent)).await.unwrap()).content().clone()
        };
        let first = ask("wiki_list_resources", "{}").await;
        assert!(first.text().starts_with("doc:{n} (any): By number\ndoc:0 (d)\n"));
        assert!(
            first.text().ends_with("doc:98 (d)\n[there are 151 in all: list again with skip=100]")
        );
        let rest = ask("wiki_list_resources", r#"{"skip":100}"#).await;
        assert!(rest.text().starts_with("doc:99 ") && rest.text().ends_with("doc:149 (d)"));
        let read = ask("wiki_read_resource", r#"{"uri":"doc:1"}"#).await;
        assert!(read.text().starts_with("[resource doc:1]\n{") && read.images().len() == 1);
    }
}

async fn a_prompt_is_listed_and_filled_in(_: Host) {
    let said =
        |role: &str, text: &str| json!({"role": role, "content": {"type": "text", "text": text}});
    let results = json!({
        "prompts/list": {"prompts": [
            {"name": "review", "arguments": [{"name": "file", "required": true}, {"name": "tone"}]},
        ]},
        "prompts/get": {"messages": [
            said("user", "One"), said("user", "Two"), said("assistant", "Yes?"),
            said("user", "PARAMS"),
        ]},
    });
    for (server, _http) in both(json!({"results": results})) {
        let mcp = server.connect().await.unwrap();
        let prompts = mcp.prompts().await.unwrap();
        let arguments = prompts[0].arguments().iter().map(|it| (it.name(), it.is_required()));
        assert_eq!(Vec::from_iter(arguments), [("file", true), ("tone", false)]);
        let messages = mcp.prompt(prompts[0].name(), &[("file", "a.rs")]).await.unwrap();
        assert_eq!((messages.len(), messages[0].text()), (3, "One\nTwo"));
        assert!(messages[1].as_reply().is_some() && messages[2].as_reply().is_none());
        let asked: Value = messages[2].text().parse().unwrap();
        assert_eq!(
            (&asked["name"], &asked["arguments"]),
            (&json!("review"), &json!({"file": "a.rs"}))
        );
    }
}

async fn a_server_without_them_has_empty_lists_and_refuses_a_read(_: Host) {
    for (server, _http) in both(json!({})) {
        let mcp = server.connect().await.unwrap();
        assert!(
            mcp.resources().await.unwrap().is_empty() && mcp.prompts().await.unwrap().is_empty()
        );
        assert_eq!(mcp.read_resource("a:b").await.unwrap_err().kind(), McpErrorKind::Protocol);
    }
}
