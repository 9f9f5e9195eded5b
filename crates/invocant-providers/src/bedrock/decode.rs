use invocant_core::{Finish, Usage};
use serde::Deserialize;

use super::block::{Block, Kind, Piece};
use crate::reply::{Decoder, Draft, Sink, finish};
use crate::wire::read::{Field, parse};
use crate::wire::{Result, failure};

/// An event of a stream, a whole response, or an object inside one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event<'a> {
    #[serde(borrow)]
    content_block_index: Field<'a>,
    #[serde(alias = "start")]
    delta: Option<Piece<'a>>,
    output: Field<'a>,
    message: Field<'a>,
    content: Field<'a>,
    stop_reason: Field<'a>,
    usage: Option<Counts<'a>>,
    trace: Field<'a>,
    prompt_router: Field<'a>,
    invoked_model_id: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts<'a> {
    #[serde(borrow)]
    input_tokens: Field<'a>,
    output_tokens: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_write_input_tokens: Field<'a>,
    /// A list of objects, each with a `ttl` and the input tokens that are kept so long.
    cache_details: Field<'a>,
    ttl: Field<'a>,
}

#[derive(Default)]
pub(super) struct ConverseDecoder {
    blocks: Vec<Block>,
    calls: usize,
    /// It is read at the end, since the usage follows it and counts even if the reply is broken.
    stop_reason: Option<String>,
}

impl Decoder for ConverseDecoder {
    fn event(&mut self, name: &str, data: &str, sink: &mut Sink) -> Result {
        match name {
            "contentBlockStart" | "contentBlockDelta" => {
                let event: Event<'_> = parse(data)?;
                let index = event.content_block_index.number();
                let at = self.blocks.iter().rposition(|block| block.index == index);
                self.push(
                    at.filter(|_| name == "contentBlockDelta"),
                    index,
                    &event.delta.unwrap_or_default(),
                    sink,
                )
            }
            "messageStop" | "metadata" => {
                self.conclude(&parse(data)?, sink);
                sink.has_ended = name == "metadata" && self.is_complete();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result {
        let response: Event<'_> = parse(body)?;
        if response.output.is_empty() && response.stop_reason.is_empty() {
            return Err(failure::unexpected(body));
        }
        self.conclude(&response, sink);
        let message: Event<'_> = response.output.members::<Event<'_>>().message.members();
        message
            .content
            .elements()?
            .try_for_each(|block| self.push(None, None, &block.members(), sink))
    }

    fn is_complete(&self) -> bool {
        self.stop_reason.is_some()
    }

    fn finish(self: Box<Self>, _: &mut Sink) -> Result<Draft> {
        let (mut draft, mut server_call) = (Draft::default(), None);
        draft.finish = self.stop_reason.map_or(Ok(Finish::Stop), |reason| finish::read(&reason))?;
        self.blocks.into_iter().for_each(|block| block.add_to(&mut draft, &mut server_call));
        Ok(draft)
    }
}

impl ConverseDecoder {
    /// Adds `piece` to the block at `at`, or to a new one.
    fn push(
        &mut self,
        at: Option<usize>,
        index: Option<u64>,
        piece: &Piece<'_>,
        sink: &mut Sink,
    ) -> Result {
        let at = at.unwrap_or_else(|| {
            self.blocks.push(Block::new(index));
            self.blocks.len() - 1
        });
        let block = &mut self.blocks[at];
        let was_call = block.kind == Kind::Call;
        block.push(piece, self.calls, sink)?;
        self.calls += usize::from(block.kind == Kind::Call && !was_call);
        sink.count(self.calls, self.blocks.len().saturating_sub(self.calls))
    }

    fn conclude(&mut self, event: &Event<'_>, sink: &mut Sink) {
        self.stop_reason = event.stop_reason.some_string().or(self.stop_reason.take());
        // Only a prompt router says which model answered.
        let router: Event<'_> = event.trace.members::<Event<'_>>().prompt_router.members();
        sink.identify(Field::default(), router.invoked_model_id);
        if let Some(counts) = &event.usage {
            let details = counts.cache_details.elements().into_iter().flatten();
            let for_an_hour =
                details.map(Field::members::<Counts<'_>>).find(|it| it.ttl.word() == "1h");
            let for_an_hour = for_an_hour.and_then(|it| it.input_tokens.number()).unwrap_or(0);
            let counts = [
                counts.input_tokens,
                counts.cache_read_input_tokens,
                counts.cache_write_input_tokens,
                counts.output_tokens,
            ];
            let [uncached, read, written, output] = counts.map(|count| count.number().unwrap_or(0));
            let usage = Usage::new(uncached.saturating_add(read).saturating_add(written), output);
            let usage = usage.with_cached_tokens(read).with_cache_write_tokens(written);
            sink.usage = Some(usage.with_long_cache_write_tokens(for_an_hour));
        }
    }
}
