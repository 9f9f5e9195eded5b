use std::mem;

use invocant_core::{Finish, ModelError, ModelErrorKind, Usage};
use serde::Deserialize;

use super::item::{Item, Kind};
use crate::reply::{Decoder, Draft, Sink, finish};
use crate::wire::read::{Field, List, parse};
use crate::wire::text::Text;
use crate::wire::{Result, failure};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    output_index: Field<'a>,
    item_id: Field<'a>,
    delta: Field<'a>,
    arguments: Field<'a>,
    annotation: Field<'a>,
    item: Field<'a>,
    response: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    model: Field<'a>,
    status: Field<'a>,
    output: Option<List<Field<'a>>>,
    incomplete_details: Field<'a>,
    usage: Field<'a>,
    tool_usage: Field<'a>,
    error: Field<'a>,
}

/// The usage, or one of the objects of details.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Details<'a> {
    #[serde(borrow)]
    input_tokens: Field<'a>,
    output_tokens: Field<'a>,
    total_tokens: Field<'a>,
    input_tokens_details: Field<'a>,
    output_tokens_details: Field<'a>,
    cached_tokens: Field<'a>,
    cache_write_tokens: Field<'a>,
    reasoning_tokens: Field<'a>,
    reason: Field<'a>,
    web_search: Field<'a>,
    num_requests: Field<'a>,
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    items: Vec<Item>,
    calls: usize,
    finish: Option<Finish>,
    max_output_tokens: Option<u32>,
    caches_for_long: bool,
    /// The server's own count, if it gives one.
    searches: Option<u64>,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, name: &str, data: &str, sink: &mut Sink) -> Result {
        if data == "[DONE]" {
            // This is not Responses' own end marker, so it vouches for no unfinished item.
            if !self.items.is_empty() && self.items.iter().all(|item| item.is_done) {
                (self.finish, sink.has_ended) = (Some(Finish::Stop), true);
            }
            return Ok(());
        }
        let event: Event<'_> = parse(data)?;
        let kind = if event.kind.is_empty() { name } else { event.kind.word() };
        match kind.strip_prefix("response.").unwrap_or(kind) {
            "output_text.delta" => {
                let message = self.open(Kind::Message, &event, sink)?;
                sink.say(&mut message.text, event.delta)
            }
            "function_call_arguments.delta" => {
                let call = self.open(Kind::Call, &event, sink)?;
                sink.add_arguments(call.call_index, &mut call.text, event.delta)
            }
            "output_text.annotation.added" => {
                let message = self.open(Kind::Message, &event, sink)?;
                message.annotations.add_all(event.annotation, sink)
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta" => {
                let reasoning = self.open(Kind::Reasoning, &event, sink)?;
                sink.think(&mut reasoning.text, event.delta)
            }
            "refusal.delta" => {
                let message = self.open(Kind::Message, &event, sink)?;
                message.is_refusal = true;
                sink.say(&mut message.text, event.delta)
            }
            "function_call_arguments.done" if !event.arguments.is_empty() => {
                let call = self.open(Kind::Call, &event, sink)?;
                sink.release(mem::take(&mut call.text).as_str().len());
                sink.keep(call.text.push_arguments(event.arguments))
            }
            "output_item.added" => {
                let mut item = Item::read(event.item, event.output_index.number(), false, sink)?;
                // Deltas give the text from its start, whatever the item was announced with.
                item.text = Text::default();
                if item.kind == Kind::Call {
                    item.call_index = Some(self.calls);
                    sink.arguments.announce(self.calls, &item.call_id, &item.name);
                }
                self.add(item, sink)
            }
            "output_item.done" => {
                let item = Item::read(event.item, event.output_index.number(), true, sink)?;
                sink.provider_calls.extend(item.provider_call());
                self.close(item, sink)
            }
            status @ ("completed" | "incomplete" | "failed" | "cancelled" | "done") => {
                sink.has_ended = true;
                let json = Some(event.response.json()).filter(|json| !json.is_empty());
                self.conclude(&parse(json.unwrap_or("{}"))?, status, sink)
            }
            "error" => Err(failure::in_band(data)),
            _ if !event.error.is_empty() && !kind.starts_with("response.") => {
                Err(failure::in_band(data))
            }
            _ => Ok(()),
        }
    }

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result {
        let response: Response<'_> = parse(body)?;
        if response.output.is_none() {
            return Err(failure::unexpected(body));
        }
        self.conclude(&response, "completed", sink)
    }

    fn is_complete(&self) -> bool {
        self.finish.is_some()
    }

    fn finish(self: Box<Self>, sink: &mut Sink) -> Result<Draft> {
        let seen = self
            .items
            .iter()
            .filter_map(Item::is_billed_search)
            .map(u64::from)
            .reduce(|a, b| a + b);
        // The server's count is 0 in most replies, which has a meaning only beside a use of the tool.
        let searches = self.searches.filter(|count| *count > 0 || seen.is_some()).or(seen);
        sink.usage =
            sink.usage.map(|usage| searches.into_iter().fold(usage, Usage::with_web_searches));
        let last_call = self.items.iter().rfind(|item| item.kind == Kind::Call);
        let spent = sink.usage.zip(self.max_output_tokens);
        let finish = match self.finish.unwrap_or_default() {
            _ if self.items.iter().any(|item| item.is_refusal) => Finish::Refused,
            Finish::Refused => Finish::Refused,
            _ if last_call.is_some_and(|call| call.is_incomplete) => Finish::Length,
            // llama.cpp calls a response completed when it meets the limit.
            Finish::Stop
                if spent.is_some_and(|(used, limit)| used.output_tokens() == u64::from(limit)) =>
            {
                Finish::Length
            }
            // Whatever stopped the reply may have stopped this call.
            Finish::Other { .. } if last_call.is_some() => Finish::Length,
            finish => finish,
        };
        let mut draft = Draft::default();
        draft.finish = finish;
        self.items.into_iter().for_each(|item| item.add_to(&mut draft));
        Ok(draft)
    }
}

impl ResponsesDecoder {
    pub(super) fn new(max_output_tokens: Option<u32>, caches_for_long: bool) -> Self {
        Self { max_output_tokens, caches_for_long, ..Self::default() }
    }

    /// Goes by the index if there is one: some servers give none, and some a new id in each event.
    fn find(&self, kind: Kind, index: Option<u64>, id: &str) -> Option<usize> {
        let last = |fits: &dyn Fn(&Item) -> bool| {
            self.items.iter().rposition(|item| item.kind == kind && fits(item))
        };
        let by_index = index.and_then(|_| last(&|item| item.index == index));
        by_index
            .or_else(|| last(&|item| !id.is_empty() && (item.id == id || item.call_id == id)))
            .or_else(|| last(&|item| !item.is_done && (index.is_none() || item.index.is_none())))
    }

    /// The item that a delta belongs to, which is new if it was never announced.
    fn open(&mut self, kind: Kind, event: &Event<'_>, sink: &mut Sink) -> Result<&mut Item> {
        let index = event.output_index.number();
        let at = self.find(kind, index, event.item_id.word()).unwrap_or(self.items.len());
        if at == self.items.len() {
            self.add(Item::new(kind, index), sink)?;
        }
        Ok(&mut self.items[at])
    }

    fn add(&mut self, item: Item, sink: &mut Sink) -> Result {
        self.calls += usize::from(item.kind == Kind::Call);
        sink.count(self.calls, self.items.len() + 1 - self.calls)?;
        sink.keep(item.size())?;
        self.items.push(item);
        Ok(())
    }

    fn close(&mut self, mut done: Item, sink: &mut Sink) -> Result {
        let is_call = |item: &Item| !done.call_id.is_empty() && item.call_id == done.call_id;
        let is_other_call =
            |item: &Item| !item.call_id.is_empty() && !done.call_id.is_empty() && !is_call(item);
        let at = self.items.iter().rposition(|item| is_call(item) && item.index == done.index);
        // Under another index it is still the call that was announced, which must not run twice.
        let at = at.or_else(|| self.items.iter().position(|item| is_call(item) && !item.is_done));
        let at = at.or_else(|| {
            let at = self.find(done.kind, done.index, &done.id)?;
            (!(self.items[at].is_done && is_other_call(&self.items[at]))).then_some(at)
        });
        let Some(at) = at else { return self.add(done, sink) };
        sink.release(self.items[at].size());
        done.inherit(mem::take(&mut self.items[at]));
        self.items[at] = done;
        sink.keep(self.items[at].size())
    }

    /// Takes the final response. `implied` is the status that its event stands for.
    fn conclude(&mut self, response: &Response<'_>, implied: &str, sink: &mut Sink) -> Result {
        sink.identify(response.id, response.model);
        sink.usage =
            read_usage(response.usage).map(|it| finish::with_lifetime(it, self.caches_for_long));
        let of_search = response.tool_usage.members::<Details<'_>>().web_search;
        self.searches = of_search.members::<Details<'_>>().num_requests.number();
        if !response.error.is_empty() {
            return Err(failure::in_band(response.error.json()));
        }
        let details: Details<'_> = response.incomplete_details.members();
        let status = match (implied, response.status.word()) {
            ("completed" | "done", stated) if !stated.is_empty() => stated,
            _ => implied,
        };
        self.finish = Some(match (status, details.reason.word()) {
            ("completed" | "done", _) => Finish::Stop,
            ("incomplete", "") => Finish::Length,
            ("incomplete", reason) => finish::read(reason)?,
            _ => {
                let is_failed = status == "failed";
                let kind =
                    if is_failed { ModelErrorKind::Overloaded } else { ModelErrorKind::CutOff };
                return Err(ModelError::new(
                    kind,
                    format!("the response ended with the status {status}"),
                ));
            }
        });

        // The final output is the authority, except that some servers leave out what has streamed.
        let output = || response.output.iter().flat_map(List::iter).filter(|item| !item.is_empty());
        let mut whole = Self::default();
        sink.release(self.items.iter().map(Item::size).sum());
        output().try_for_each(|item| whole.add(Item::read(*item, None, true, sink)?, sink))?;
        let said = |items: &[Item]| {
            items.iter().any(|item| item.kind == Kind::Message && !item.text.as_str().is_empty())
        };
        if whole.items.iter().map(|item| item.kind).eq(self.items.iter().map(|item| item.kind))
            && whole.items.iter().zip(&self.items).all(|(last, first)| last.name == first.name)
        {
            let streamed = mem::replace(&mut self.items, whole.items);
            self.items.iter_mut().zip(streamed).for_each(|(item, streamed)| item.inherit(streamed));
        } else if whole.calls >= self.calls
            && !whole.items.is_empty()
            && said(&whole.items) >= said(&self.items)
        {
            self.items = whole.items;
        } else if let Some(call) = self.items.iter_mut().rfind(|item| item.kind == Kind::Call) {
            call.is_incomplete |= !call.is_done && call.text.as_str().is_empty();
        }
        Ok(())
    }
}

fn read_usage(usage: Field<'_>) -> Option<Usage> {
    let usage: Details<'_> = usage.object()?;
    let of_input: Details<'_> = usage.input_tokens_details.members();
    let of_output: Details<'_> = usage.output_tokens_details.members();
    let counts =
        [usage.input_tokens, usage.output_tokens, usage.total_tokens, of_output.reasoning_tokens];
    let [input, output, total, reasoning] = counts.map(Field::number);
    let usage = finish::usage(input, output, total, reasoning)?;
    let usage = usage.with_cached_tokens(of_input.cached_tokens.number().unwrap_or(0));
    Some(usage.with_cache_write_tokens(of_input.cache_write_tokens.number().unwrap_or(0)))
}
