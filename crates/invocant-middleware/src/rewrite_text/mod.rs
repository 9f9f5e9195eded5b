mod citations;
mod functions;
mod json;
mod stream;

use std::fmt;

use invocant_core::message::{Citation, ProviderToolCall};
use invocant_core::middleware::{Middleware, NextModel};
use invocant_core::{BoxFuture, ModelError, ModelRequest, Reply, ToolCall};

use functions::{Holds, Rewrite};
use stream::Rewriting;

/// Rewrites what the model writes while it streams, so that events and the store get only the new
/// version: its text, its reasoning, each key, string and number in the arguments of its tool calls
/// and of the provider's, and [summaries](crate::Summarize). Citations move with their text, and
/// their quotes are rewritten. A provider's [opaque data](invocant_core::Opaque) is not.
///
/// A model splits its text anywhere, so the end of it is held back until it is safe to judge: by
/// default until the line ends. The function is then given whole lines, and at the end the whole
/// text, for which it should give the same. Tool arguments do not stream.
///
/// ```
/// # use invocant_middleware::RewriteText;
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
        let rewrite_use = |call: &ProviderToolCall| {
            call.clone().with_arguments(&json::rewrite(call.arguments(), rewrite))
        };
        let uses = Vec::from_iter(reply.provider_tool_calls().iter().map(rewrite_use));
        let rewrite_quote = |citation: Citation| match citation.quote().map(rewrite) {
            Some(quote) => citation.with_quote(quote),
            None => citation,
        };
        let reply = reply.with_text(text).with_citations(citations.into_iter().map(rewrite_quote));
        reply.with_reasoning(reasoning).with_tool_calls(calls).with_provider_tool_calls(uses)
    }
}

impl Middleware for RewriteText {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let rewriting = Rewriting::new(&*self.rewrite, &*self.holds, request);
            let reply = next.run(request.with_sink(&rewriting)).await?;
            rewriting.end_reasoning();
            Ok(self.rewrite_reply(reply))
        })
    }
}

impl fmt::Debug for RewriteText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RewriteText").finish_non_exhaustive()
    }
}
