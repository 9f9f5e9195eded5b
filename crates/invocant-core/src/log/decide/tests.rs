//! What each command does to each state of a log.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::log::{Answer, BatchId, CallSetup, Conversation, Kind, Pending};
use crate::message::{Content, Message, Reply, ToolCall, ToolResult};

/// A row is the state of a log whose call was for the message `m1`. A column is a command.
///
/// `begin` begins a call, `replace` takes messages back first, and `tools` runs the last call's tools
/// first. `go_on` goes on with the last call, and `recorded` gives its result. Capitals are refusals.
const TABLE: &str = "
    .             send   repeat    clash     blank    answer    edit      regenerate  resume    recover   compact  turn
    empty         begin  begin     begin     INVALID  UNASKED   CONFLICT  INVALID     INVALID   CONFLICT  cut      begin
    completed     begin  recorded  CONFLICT  INVALID  UNASKED   replace   replace     INVALID   CONFLICT  cut      begin
    killed        begin  go_on     CONFLICT  INVALID  UNASKED   replace   begin       go_on     go_on     cut      begin
    killed_tool   tools  go_on     CONFLICT  INVALID  UNASKED   replace   begin       go_on     go_on     INVALID  tools
    suspended     WAITS  WAITS     CONFLICT  INVALID  go_on     replace   replace     WAITS     CONFLICT  WAITS    WAITS
    cancelled     begin  recorded  CONFLICT  INVALID  recorded  replace   begin       go_on     CONFLICT  cut      begin
    over_budget   begin  recorded  CONFLICT  INVALID  recorded  replace   begin       go_on     CONFLICT  cut      begin
    failed        begin  recorded  CONFLICT  INVALID  go_on     replace   begin       go_on     CONFLICT  cut      begin
    engine        begin  CONFLICT  CONFLICT  INVALID  UNASKED   replace   begin       CONFLICT  CONFLICT  cut      go_on
    engine_waits  WAITS  WAITS     CONFLICT  INVALID  CONFLICT  replace   replace     CONFLICT  CONFLICT  WAITS    WAITS
";

#[test]
fn each_command_does_to_each_state_what_the_table_says() {
    let mut rows = TABLE.trim().lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let commands = rows.next().unwrap();
    for row in rows {
        let log = log_that_is(row[0]);
        let found = commands[1..].iter().map(|name| word(&ask(&log, name, None)));
        assert_eq!(Vec::from_iter(found), row[1..], "{}", row[0]);
    }
}

#[test]
fn a_command_for_another_call_is_a_conflict() {
    let log = log_that_is("killed");
    for name in ["regenerate", "resume", "recover"] {
        assert_eq!(word(&ask(&log, name, Some("m0"))), "CONFLICT");
        assert_eq!(word(&ask(&log, name, Some("m1"))), word(&ask(&log, name, None)));
    }
}

fn ask(log: &Conversation, name: &str, for_call: Option<&str>) -> Result<Decision, Failure> {
    let (engine, key) = ("a queue".to_owned(), "job".to_owned());
    let turn = EngineTurn { engine, key, steered: None, steering: Vec::new(), stops: false };
    let (command, message, id) = match name {
        "send" => (Command::Send, Some("More."), Some("m2")),
        "repeat" => (Command::Send, Some("Go."), Some("m1")),
        "clash" => (Command::Send, Some("Stop."), Some("m1")),
        "blank" | "answer" => (Command::Send, None, None),
        "edit" => (Command::Edit { message_id: "m1".to_owned() }, Some("Stop."), Some("m2")),
        "regenerate" => (Command::Regenerate, None, None),
        "resume" => (Command::Resume, None, None),
        "recover" => (Command::Recover, None, None),
        "compact" => (Command::Compact, None, None),
        "turn" => (Command::Turn(turn), Some("Go."), None),
        "first_turn" => (Command::Turn(turn), Some("Go."), Some("m1")),
        _ => panic!("no command is called {name}"),
    };
    let setup = json!({"id": "1", "agent": {"id": "a"}, "message_id": id});
    let message = message.map(Content::from);
    let request = Request {
        command: &command,
        message: message.as_ref(),
        pushed: &[],
        answers: &Vec::from_iter((name == "answer").then(|| ("p".to_owned(), Answer::approve()))),
        for_call,
        setup: serde_json::from_value::<CallSetup>(setup).unwrap(),
        max_turns: 9,
        resumes_agent: false,
        has_last_agents: true,
        waits_for_answers: false,
    };
    let state = log.clone().repair().unwrap();
    decide(Past { log, state: &state, taken_back: &BTreeSet::new(), named_message: None }, &request)
}

fn word(decision: &Result<Decision, Failure>) -> &'static str {
    match decision {
        Ok(Decision::Recorded { .. }) => "recorded",
        Ok(Decision::Append { takes_back: Some(_), then: Then::Begin, .. }) => "replace",
        Ok(Decision::Append { then: Then::Begin, .. }) => "begin",
        Ok(Decision::Append { then: Then::GoOn | Then::GoOnAgain, .. }) => "go_on",
        Ok(Decision::Append { then: Then::FinishTools, .. }) => "tools",
        Ok(Decision::Append { then: Then::Compact, .. }) => "cut",
        Ok(other) => panic!("the table has no word for {other:?}"),
        Err(refusal) => match refusal.kind {
            InvokeErrorKind::InvalidInput => "INVALID",
            InvokeErrorKind::InvalidAnswer => "UNASKED",
            InvokeErrorKind::Suspended => "WAITS",
            InvokeErrorKind::Conflict => "CONFLICT",
            other => panic!("the table has no word for {other:?}"),
        },
    }
}

fn log_that_is(state: &str) -> Conversation {
    let obeyed = |mut log: Conversation, command| {
        let Ok(Decision::Append { entries, .. }) = ask(&log, command, None) else {
            panic!("{command} added nothing")
        };
        for entry in entries {
            match entry.0 {
                Kind::Message(message) => log.push(message),
                Kind::Fact(fact) => log.record(fact),
            }
        }
        log
    };
    let with = |mut log: Conversation, fact| {
        log.record(fact);
        log
    };
    let calls_tool = |mut log: Conversation| {
        log.push(Reply::default().with_tool_calls([ToolCall::new("c", "refund", "{}")]));
        let call = log.last_call().unwrap().id();
        with(log, Fact::ToolsCalled { batch: BatchId { call, reply: 1 }, used: Arc::default() })
    };
    let waits = |log| {
        let pending = json!({"id": "p", "tool": "refund", "arguments": "{}", "tool_call_id": "c"});
        let pending = Arc::new(serde_json::from_value::<Pending>(pending).unwrap());
        let log =
            with(calls_tool(log), Fact::ToolWaits { index: 0, pending, changed_arguments: None });
        with(log, Fact::Suspended { used: Arc::default() })
    };
    let started = Fact::ToolStarted {
        index: 0,
        deferred: None,
        is_read_only: false,
        changed_arguments: None,
        keeps_children: false,
    };
    let ended = |error: Option<_>| Fact::Ended {
        is_completed: error.is_none(),
        error,
        text: String::new(),
        used: None,
    };
    let ends_after_approval = |kind| {
        let mut log = with(obeyed(log_that_is("suspended"), "answer"), started.clone());
        log.push(Message::from(ToolResult::new(&ToolCall::new("c", "refund", "{}"), "Refunded.")));
        with(log, ended(Some(kind)))
    };
    match state {
        "empty" => Conversation::new(),
        "killed" => obeyed(Conversation::new(), "repeat"),
        "completed" => {
            let mut log = log_that_is("killed");
            log.push(Reply::text("Done."));
            with(log, ended(None))
        }
        "killed_tool" => with(calls_tool(log_that_is("killed")), started),
        "suspended" => waits(log_that_is("killed")),
        "cancelled" => ends_after_approval(InvokeErrorKind::Cancelled),
        "over_budget" => ends_after_approval(InvokeErrorKind::Budget),
        "failed" => ends_after_approval(InvokeErrorKind::Model),
        "engine" => obeyed(Conversation::new(), "first_turn"),
        "engine_waits" => waits(log_that_is("engine")),
        _ => panic!("no state is called {state}"),
    }
}
