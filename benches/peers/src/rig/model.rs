//! The in-process model for Rig. Unlike its stock mock it keeps no request, and builds no JSON
//! document of the reply.

use invocant_benches::script::{ANSWER, ARGUMENTS, Script, USAGE};
use rig::completion::options::{Mapping, OptionFields, OptionMap};
use rig::completion::{Accepts, CompletionRequest, FinishReason, ReplayTarget, Usage};
use rig::driver::{Exchange, Opened, Opening, Transport};
use rig::error::{EncodeError, ProviderError};
use rig::message::{Api, CallId, ToolName};
use rig::operation::{Block, Completion, Finish};
use rig::wire::document::{Reassemble, Serves};
use rig::wire::{Decoder, Descriptor, Flow, Mode, Out, Wire, WireEvent};
use serde_json::Value;

const NAME: &str = "in-process";

/// The tool calls. With none, the reply is the answer.
type Reply = Vec<Block>;

#[derive(Clone)]
pub(super) struct InProcess(pub(super) &'static Script);

impl Transport<Direct> for InProcess {
    fn send(&self, request: CompletionRequest, _: Exchange) -> Opening<Reply> {
        let (script, tools) = (self.0, request.tools.len());
        // Rig counts the system prompt as a message, and all the results of a turn as one.
        let messages = 1 + (request.chat_history.len() - 2) / 2 * (tools + 1);
        Opening::new(async move {
            script.latency().await;
            let calls = script.calls(messages, tools).map(|(id, name)| {
                let (id, name) = (CallId::from_wire(id), ToolName::new(name).unwrap());
                Block::Call { id, name }
            });
            let reply = Reply::from_iter(calls);
            Ok(Opened::new(futures::stream::iter([Ok(reply)])))
        })
    }
}

/// A wire that hands the request and the reply over as they are.
#[derive(Clone, Debug, Default)]
pub(super) struct Direct;

impl Wire for Direct {
    type Op = Completion;
    type Payload = CompletionRequest;
    type Frame = Reply;
    type Event = Reply;
    type Decoder<'id> = Self;
    type Reassembler = Self;

    fn describe(&self) -> Descriptor<'_> {
        Descriptor::new(NAME).replay(self)
    }

    fn encode(&self, request: CompletionRequest, _: Mode) -> Result<Self::Payload, EncodeError> {
        Ok(request)
    }

    fn decoder<'id>(&self) -> Self::Decoder<'id> {
        Self
    }
}

impl<'id> Decoder<'id, Completion, Reply> for Direct {
    type Event = Reply;

    fn classify(&self, reply: Reply) -> WireEvent<Reply> {
        WireEvent::Known(reply)
    }

    fn decode(
        &mut self,
        calls: Reply,
        mut out: Out<'id, Completion>,
    ) -> Result<Flow, ProviderError> {
        let mut reason = FinishReason::ToolCalls;
        if calls.is_empty() {
            reason = FinishReason::Stop;
            out.whole(0, Block::Text, Value::Null, ANSWER)?;
        }
        for (index, call) in calls.into_iter().enumerate() {
            out.whole(index, call, Value::Null, ARGUMENTS)?;
        }
        let usage = Usage::default().input_tokens(USAGE.0).output_tokens(USAGE.1);
        Ok(out.end(Finish { usage, reason: Some(reason), ..Finish::default() }))
    }
}

impl Serves<Completion> for Direct {}

impl Reassemble<Reply> for Direct {
    fn absorb(&mut self, _: &Reply) {}

    fn finish(self) -> Value {
        Value::Null
    }
}

impl ReplayTarget for Direct {
    fn api(&self) -> Api {
        Api::from_static(NAME)
    }

    fn provider(&self) -> &str {
        NAME
    }

    fn model(&self) -> &str {
        NAME
    }

    fn accepts(&self, _: &str) -> Accepts {
        Accepts::ALL
    }

    fn map_options(&self, _: &CompletionRequest, _: OptionFields<'_>) -> OptionMap {
        OptionMap {
            reasoning: Mapping::Nothing,
            cache: Mapping::Nothing,
            service_tier: Mapping::Nothing,
            verbosity: Mapping::Nothing,
            parallel_tool_calls: Mapping::Nothing,
            top_p: Mapping::Nothing,
            seed: Mapping::Nothing,
            stop: Mapping::Nothing,
            cache_key: Mapping::Nothing,
        }
    }
}
