//! The rules that the strictest provider holds a conversation to.

use invocant_core::{Conversation, Finish, Message};

/// Checks that a strict provider would go on from `conversation`, given a new message.
///
/// It starts with the user, no user message is blank, the tool calls of a reply have ids that
/// differ, and each is answered once, right after that reply.
///
/// # Errors
///
/// Names the first message that breaks a rule, and the rule.
pub fn check_conversation(conversation: &Conversation) -> Result<(), String> {
    check_messages(conversation.messages())
}

/// The rules for a request, which must also leave the model something to answer.
pub(crate) fn check_request(messages: &[Message]) -> Result<(), String> {
    check_messages(messages)?;
    match messages.last().map(Message::as_reply) {
        None => Err("there are no messages".to_owned()),
        Some(Some(reply)) if reply.finish() != &Finish::Paused => {
            Err("the last message is the model's own".to_owned())
        }
        Some(_) => Ok(()),
    }
}

fn check_messages(messages: &[Message]) -> Result<(), String> {
    let mut open: Vec<&str> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let broken = |rule: &str| Err(format!("message {index} {rule}"));
        if let Some(result) = message.as_tool_result() {
            let Some(answered) = open.iter().position(|id| *id == result.id()) else {
                return broken("is a tool result that answers no open call");
            };
            open.remove(answered);
        } else if let Some(id) = open.first() {
            return broken(&format!("comes before the result of the tool call {id:?}"));
        } else if let Some(reply) = message.as_reply() {
            if index == 0 {
                return broken("is not from the user");
            }
            for call in reply.tool_calls() {
                if call.id().is_empty() || open.contains(&call.id()) {
                    return broken("has a tool call whose id is empty or taken");
                }
                open.push(call.id());
            }
        } else if message.content().is_blank() {
            return broken("is blank");
        }
    }
    open.first().map_or(Ok(()), |id| Err(format!("the tool call {id:?} has no result")))
}
