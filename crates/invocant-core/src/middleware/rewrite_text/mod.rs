mod citations;
mod json;

use std::fmt;

use super::{Middleware, NextModel};
use crate::BoxFuture;
use crate::error::ModelError;
use crate::message::{Reply, ToolCall};
use crate::model::{Holds, ModelRequest, Rewrite, Rewriting};

/// Rewrites what the model writes while it streams, so that the original shows in no event and no
/// store: its text, its reasoning, each key, string and number in its tool calls' arguments, and
/// the summaries of [`Summarize`](super::Summarize). Citations move with their text.
///
/// A model splits its text anywhere, so the end of it is held back until it is safe to judge: by
/// default until the line ends. The function is then given whole lines, and at the end the whole
/// text, for which it should give the same. Tool arguments do not stream.
///
/// ```
/// # use invocant_core::middleware::RewriteText;
/// let hide = RewriteText::new(|text| text.replace("4111 1111 1111 1111", "[card]"))
///     .hold_while(|character| character.is_ascii_digit() || character == ' ');
/// ```
pub struct RewriteText {
    rewrite: Box<Rewrite>,
    holds: Box<Holds>,
}

impl RewriteText {
    /// Rewrites with this function, which runs inside the call's context.
    pub fn new(rewrite: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self { rewrite: Box::new(rewrite), holds: Box::new(|character| character != '\n') }
    }

    /// Holds back only a run of these characters, so that other text streams sooner. It must accept
    /// every character that can be part of what the function looks for.
    #[must_use]
    pub fn hold_while(self, holds: impl Fn(char) -> bool + Send + Sync + 'static) -> Self {
        Self { holds: Box::new(holds), ..self }
    }

    fn rewrite_reply(&self, reply: Reply) -> Reply {
        let rewrite = &*self.rewrite;
        let (original, text) = (reply.content().text(), rewrite(reply.content().text()));
        let citations = citations::moved(reply.citations(), original, &text, rewrite);
        let reasoning = rewrite(reply.reasoning());
        let rewrite_call = |call: &ToolCall| {
            call.clone().with_arguments(&json::rewrite(call.arguments(), rewrite))
        };
        let calls = Vec::from_iter(reply.tool_calls().iter().map(rewrite_call));
        let reply = reply.with_text(text).with_citations(citations);
        reply.with_reasoning(reasoning).with_tool_calls(calls)
    }
}

impl Middleware for RewriteText {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let rewriting = Rewriting::new(&*self.rewrite, &*self.holds, request.rewriting);
            let reply = next.run(ModelRequest { rewriting: Some(&rewriting), ..request }).await?;
            // The loop sends the rest of the text with the reply, but not that of the reasoning.
            let held = rewriting.take_held().reasoning;
            if !held.is_empty() {
                request.stream_reasoning(&(self.rewrite)(&held)).await;
            }
            Ok(self.rewrite_reply(reply))
        })
    }
}

impl fmt::Debug for RewriteText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RewriteText").finish_non_exhaustive()
    }
}
