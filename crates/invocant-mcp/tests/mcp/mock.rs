//! An MCP server written against the wire format, and not with the crate that the client uses.
//!
//! Its settings are JSON: `names` (further tools), `listed` (further tools, as they are sent),
//! `results` (by method), `endless`, `modern`, `dual` (both lifecycles), `mute` (it reports no
//! changes), `ttl`, `empty_cursor`, `silent` and `toolless`.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

/// Sends a message. A JSON string is sent as the text that it holds.
pub(crate) type Output = Arc<dyn Fn(Value) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Mock {
    pub(crate) state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) settings: Value,
    /// Whether each `hang` request has been cancelled, by id.
    hung: BTreeMap<String, bool>,
    subscriber: Option<(Value, Output)>,
    /// What the client has answered to the requests of `ask`, by id.
    answers: BTreeMap<String, Value>,
}

const TOOLS: [&str; 7] = ["answer", "hang", "await", "set", "variables", "big", "exit"];

impl Mock {
    pub(crate) fn new(settings: Value) -> Arc<Self> {
        let state = Mutex::new(State { settings, ..State::default() });
        Arc::new(Self { state, changed: Condvar::new() })
    }

    /// It blocks for as long as the request is open.
    pub(crate) fn handle(&self, message: &Value, output: &Output) {
        let (id, params) = (&message["id"], &message["params"]);
        let settings = self.state.lock().unwrap().settings.clone();
        let is = |setting: &str| settings[setting] == true;
        let tools =
            if is("toolless") { json!({}) } else { json!({"tools": {"listChanged": !is("mute")}}) };
        let refusal = json!({"error": {"code": -32601, "message": "no such method"}});
        let mut answer = match message["method"].as_str().unwrap_or_default() {
            _ if is("silent") => return self.wait(|_| false),
            "initialize" if !is("modern") => json!({"result": {
                "protocolVersion": "2025-06-18", "capabilities": tools, "instructions": "Be brief.",
                "serverInfo": {"name": "mock", "version": "1"},
            }}),
            "server/discover" if is("modern") || is("dual") => json!({"result": {
                "resultType": "complete", "supportedVersions": ["2026-07-28"],
                "capabilities": tools, "ttlMs": 0, "cacheScope": "private",
            }}),
            "subscriptions/listen" => {
                self.state.lock().unwrap().subscriber = Some((id.clone(), output.clone()));
                let mut ack = notification("notifications/subscriptions/acknowledged", id);
                ack["params"]["notifications"] = params["notifications"].clone();
                output(ack);
                return self.wait(|_| false);
            }
            "tools/list" if !is("toolless") => json!({"result": page(&settings, params)}),
            "tools/call" => match self.call(id, params, output) {
                Some(answer) => answer,
                None => return,
            },
            "notifications/cancelled" => {
                self.state.lock().unwrap().hung.insert(params["requestId"].to_string(), true);
                return self.changed.notify_all();
            }
            "" => {
                self.state.lock().unwrap().answers.insert(id.to_string(), message.clone());
                return self.changed.notify_all();
            }
            _ if id.is_null() => return,
            method if !settings["results"][method].is_null() => {
                let result = settings["results"][method].to_string();
                let asked = json!(params.to_string()).to_string();
                json!({"result": result.replace("\"PARAMS\"", &asked).parse::<Value>().unwrap()})
            }
            _ => refusal,
        };
        (answer["jsonrpc"], answer["id"]) = ("2.0".into(), id.clone());
        output(answer);
    }

    fn call(&self, id: &Value, params: &Value, output: &Output) -> Option<Value> {
        let arguments = &params["arguments"];
        let text = match params["name"].as_str().unwrap() {
            "answer" => return Some(arguments.clone()),
            "verbatim" => {
                output(arguments["text"].as_str().unwrap().replace("ID", &id.to_string()).into());
                return None;
            }
            // Each round's state is its number. The last result shows what the client answered.
            "rounds" => {
                let round = params["requestState"].as_str().map_or(0, |it| it.parse().unwrap());
                if round < arguments["rounds"].as_u64().unwrap() {
                    return Some(json!({"result": {
                        "resultType": "input_required", "inputRequests": arguments["ask"],
                        "requestState": (round + 1).to_string(),
                    }}));
                }
                format!("round {round}: {}", params["inputResponses"])
            }
            // A question of the older lifecycle. The result shows what the client answered.
            "ask" => {
                let own = json!(format!("for-{id}"));
                output(json!({
                    "jsonrpc": "2.0", "id": own, "method": "elicitation/create", "params": arguments,
                }));
                self.state.lock().unwrap().hung.entry(id.to_string()).or_default();
                self.wait(|state| state.answers.contains_key(&own.to_string()));
                self.state.lock().unwrap().answers[&own.to_string()]["result"].to_string()
            }
            "guarded" => match self.state.lock().unwrap().settings["guard"].clone() {
                Value::Null => "done".to_owned(),
                error => return Some(json!({"error": error})),
            },
            "steps" => {
                for done in 1..=arguments["total"].as_u64().unwrap() {
                    output(
                        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {
                            "progressToken": params["_meta"]["progressToken"], "progress": done,
                            "total": arguments["total"], "message": "busy",
                        }}),
                    );
                }
                "done".to_owned()
            }
            "flood" => loop {
                output(arguments["line"].clone());
            },
            "hang" => {
                self.state.lock().unwrap().hung.entry(id.to_string()).or_default();
                self.changed.notify_all();
                self.wait(|state| state.hung[&id.to_string()]);
                return None;
            }
            "await" => {
                let cancelled = arguments["cancelled"] == true;
                self.wait(|state| state.hung.values().any(|&is| is == cancelled));
                "seen".to_owned()
            }
            "set" => {
                let mut state = self.state.lock().unwrap();
                for (name, value) in arguments.as_object().unwrap() {
                    state.settings[name] = value.clone();
                }
                let changed = "notifications/tools/list_changed";
                match &state.subscriber {
                    Some((id, output)) => output(notification(changed, id)),
                    None if ["modern", "dual", "mute"]
                        .iter()
                        .any(|it| state.settings[it] == true) => {}
                    None => output(json!({"jsonrpc": "2.0", "method": changed})),
                }
                "set".to_owned()
            }
            "variables" => json!(BTreeMap::from_iter(std::env::vars())).to_string(),
            "big" => "x".repeat(17 << 20),
            "exit" => std::process::exit(3),
            name => format!("{name} {arguments}"),
        };
        Some(json!({"result": {"content": [{"type": "text", "text": text}]}}))
    }

    fn wait(&self, until: impl Fn(&State) -> bool) {
        drop(self.changed.wait_while(self.state.lock().unwrap(), |state| !until(state)));
    }
}

pub(crate) fn text_of(message: Value) -> String {
    message.as_str().map_or_else(|| message.to_string(), str::to_owned)
}

fn notification(method: &str, subscription: &Value) -> Value {
    let meta = json!({"io.modelcontextprotocol/subscriptionId": subscription});
    json!({"jsonrpc": "2.0", "method": method, "params": {"_meta": meta}})
}

/// Five tools to a page.
fn page(settings: &Value, params: &Value) -> Value {
    let further = settings["names"].as_array().into_iter().flatten().map(|it| it.as_str().unwrap());
    let names = Vec::from_iter(TOOLS.into_iter().chain(further));
    // The empty cursor stands for the second page, or else for the end.
    let empty = settings["empty_cursor"].as_str();
    let start: usize = match params["cursor"].as_str() {
        Some("") if empty == Some("second") => 5,
        None | Some("") => 0,
        Some(cursor) => cursor.parse().unwrap(),
    };
    let tools = names.iter().skip(start).take(5).map(|&name| {
        let kind = if name == "takes_a_string" { "string" } else { "object" };
        json!({"name": name, "description": format!("The tool {name}"), "inputSchema": {"type": kind}})
    });
    let more = start + 5 < names.len() || settings["endless"] == true;
    let listed = settings["listed"].as_array().into_iter().flatten().filter(|_| !more);
    let tools = tools.chain(listed.cloned());
    let next = match (empty, start, more) {
        (Some("second"), 0, _) | (Some("end"), _, false) => Some(String::new()),
        _ => more.then(|| (start + 5).to_string()),
    };
    json!({"tools": Vec::from_iter(tools), "nextCursor": next, "ttlMs": settings["ttl"]})
}
