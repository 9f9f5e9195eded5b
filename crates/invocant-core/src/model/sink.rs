//! Where a model's output goes while it writes.

use crate::BoxFuture;
use crate::event::EventKind;
use crate::message::{ProviderToolCall, Usage};
use crate::reporter::Reporter;

/// Takes what a model writes before its reply is whole.
///
/// A [`ModelRequest`](crate::ModelRequest) is a sink, which leads to the call's listener. To watch
/// or filter the stream, a middleware wraps the request in a sink of its own, and gives that to
/// [`with_sink`](crate::ModelRequest::with_sink).
///
/// A sink changes only what streams. The reply is stored and shown as the middleware returns it, so
/// change that in the same way. Text that a sink still holds at the end is sent with the reply.
///
/// ```
/// use invocant_core::ModelRequest;
/// use invocant_core::model::{Output, OutputSink};
///
/// struct NoReasoning<'a>(ModelRequest<'a>);
///
/// impl OutputSink for NoReasoning<'_> {
///     fn write(&self, output: Output<'_>) {
///         if !matches!(output, Output::Reasoning(_)) {
///             self.0.write(output);
///         }
///     }
///
///     fn wrapped(&self) -> Option<&dyn OutputSink> {
///         Some(&self.0)
///     }
/// }
/// ```
pub trait OutputSink: Send + Sync {
    /// Takes one piece of output, without blocking. Pass on the kinds that you do not know.
    fn write(&self, output: Output<'_>);

    /// The sink that this one writes to, if any. The other methods go there by default.
    fn wrapped(&self) -> Option<&dyn OutputSink>;

    /// What a model waits for after each piece that it streams, if the reader may be behind.
    fn pause(&self) -> Option<BoxFuture<'_, ()>> {
        self.wrapped()?.pause()
    }

    /// Gives what is stored and shown in place of a [summary](crate::middleware::Compaction), which
    /// neither streams nor comes back as a reply. Pass the result through the wrapped sink too.
    fn rewrite_summary(&self, summary: String) -> String {
        match self.wrapped() {
            Some(sink) => sink.rewrite_summary(summary),
            None => summary,
        }
    }
}

/// What is written to an [`OutputSink`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// An attempt begins, so whatever was written before is void. Forget what you hold of it.
    Restart,
    /// A piece of the answer.
    Text(&'a str),
    /// A piece of the model's reasoning.
    Reasoning(&'a str),
    /// A piece of a tool call's arguments.
    ToolArguments {
        /// The call's place among the reply's tool calls.
        index: usize,
        /// The call's id, which may be empty.
        id: &'a str,
        /// The tool's name.
        name: &'a str,
        /// The piece. An empty one announces the call.
        text: &'a str,
    },
    /// A finished use of a provider's tool.
    ProviderToolCall(&'a ProviderToolCall),
    /// The provider's count so far, from [`report_usage`](crate::ModelRequest::report_usage).
    Usage(Usage),
    /// A number of bytes that the model wrote and that do not stream.
    Unstreamed(usize),
    /// From [`report_left_out`](crate::ModelRequest::report_left_out).
    LeftOut {
        /// The part of the request that is not sent.
        what: &'a str,
        /// The reason.
        why: &'a str,
    },
}

impl Output<'_> {
    /// How many bytes of text, reasoning or arguments it stands for.
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Text(text) | Self::Reasoning(text) | Self::ToolArguments { text, .. } => {
                text.len()
            }
            Self::Unstreamed(bytes) => bytes,
            _ => 0,
        }
    }
}

/// The last sink of a call's request, which turns output into events.
impl OutputSink for Reporter {
    fn write(&self, output: Output<'_>) {
        match output {
            Output::Restart => self.discard(),
            Output::Text(text) => self.stream("", text),
            Output::Reasoning(text) => self.stream(text, ""),
            Output::ToolArguments { index, id, name, text } => {
                self.stream_partial(|| EventKind::ToolArguments {
                    index,
                    id: id.into(),
                    name: name.into(),
                    text: text.into(),
                })
            }
            Output::ProviderToolCall(call) => {
                self.emit(|| EventKind::ProviderToolCall { call: call.clone() });
            }
            // The attempt's own sink has dealt with these.
            Output::Usage(_) | Output::Unstreamed(_) | Output::LeftOut { .. } => {}
        }
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        None
    }

    fn pause(&self) -> Option<BoxFuture<'_, ()>> {
        self.pause_after_chunk()
    }
}
