//! One reply, as each protocol writes it.

use serde_json::{Value, json};

use crate::request::Protocol;

/// What a model says. It always reports 10 tokens of input and 5 of output.
#[derive(Clone, Default)]
pub struct Said {
    pub model: String,
    /// The reasoning's text and its signature.
    pub reasoning: Option<(String, String)>,
    pub text: String,
    /// The id, the name and the arguments of each.
    pub calls: Vec<(String, String, Value)>,
}

impl Said {
    /// The body of a response: a stream, or one JSON value.
    pub fn render(&self, protocol: Protocol, streams: bool) -> Vec<u8> {
        let (whole, events) = match protocol {
            Protocol::Chat => self.chat(),
            Protocol::Responses => self.responses(),
            Protocol::Messages => self.messages(),
            Protocol::Gemini => self.gemini(),
            Protocol::Converse => self.converse(),
        };
        let event = |(name, data): (&str, Value)| match (protocol, name) {
            (Protocol::Converse, _) => {
                frame(&[(":message-type", "event"), (":event-type", name)], &data)
            }
            (_, "") => format!("data: {data}\n\n").into_bytes(),
            _ => format!("event: {name}\ndata: {data}\n\n").into_bytes(),
        };
        if streams {
            events.into_iter().flat_map(event).collect()
        } else {
            whole.to_string().into_bytes()
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }

    fn some_text(&self) -> Option<&str> {
        Some(self.text.as_str()).filter(|text| !text.is_empty())
    }

    fn stop<'a>(&self, answered: &'a str, calling: &'a str) -> &'a str {
        if self.calls.is_empty() { answered } else { calling }
    }

    fn chat(&self) -> (Value, Vec<(&str, Value)>) {
        let mut rest = json!({"role": "assistant"});
        if let Some((text, signature)) = &self.reasoning {
            let detail = json!({"type": "reasoning.text", "text": text, "signature": signature, "format": self.model});
            rest["reasoning_details"] = json!([detail]);
        }
        let calls = self.calls.iter().enumerate().map(|(index, (id, name, arguments))| {
            json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
        });
        rest["tool_calls"] = calls.collect();
        let (finish, usage) =
            (self.stop("stop", "tool_calls"), json!({"prompt_tokens": 10, "completion_tokens": 5}));
        let chunk = |choice, usage: &Value| json!({"id": "r1", "model": self.model, "choices": [choice], "usage": usage});
        let words =
            self.words().map(|word| ("", chunk(json!({"delta": {"content": word}}), &Value::Null)));
        let events = words
            .chain([("", chunk(json!({"delta": rest, "finish_reason": finish}), &usage))])
            .collect();
        rest["content"] = self.some_text().into();
        (chunk(json!({"message": rest, "finish_reason": finish}), &usage), events)
    }

    fn responses(&self) -> (Value, Vec<(&str, Value)>) {
        let reasoning = self.reasoning.iter().map(|(text, signature)| {
            json!({"type": "reasoning", "id": "rs_1", "encrypted_content": signature, "summary": [{"type": "summary_text", "text": text}]})
        });
        let message = self.some_text().map(
            |text| json!({"type": "message", "content": [{"type": "output_text", "text": text}]}),
        );
        let calls = self.calls.iter().map(|(id, name, arguments)| {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
        });
        let output = Value::from_iter(reasoning.chain(message).chain(calls));
        let usage = json!({"input_tokens": 10, "output_tokens": 5});
        let whole = json!({"id": "r1", "model": self.model, "status": "completed", "output": output, "usage": usage});
        let words = self.words().map(|word| ("response.output_text.delta", json!({"delta": word})));
        (whole.clone(), words.chain([("response.completed", json!({"response": whole}))]).collect())
    }

    fn messages(&self) -> (Value, Vec<(&str, Value)>) {
        let thinking = self.reasoning.iter().map(|(text, signature)| json!({"type": "thinking", "thinking": text, "signature": signature}));
        let text = self.some_text().map(|text| json!({"type": "text", "text": text}));
        let calls = self.calls.iter().map(
            |(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}),
        );
        let blocks = Vec::from_iter(thinking.chain(text).chain(calls));
        let start = json!({"id": "r1", "model": self.model, "content": [], "usage": {"input_tokens": 10, "output_tokens": 1}});
        let mut events = vec![("message_start", json!({"message": start}))];
        for (index, block) in blocks.iter().enumerate() {
            let is_text = block["type"] == "text";
            let block = if is_text { &json!({"type": "text", "text": ""}) } else { block };
            events.push(("content_block_start", json!({"index": index, "content_block": block})));
            let delta = |word| {
                (
                    "content_block_delta",
                    json!({"index": index, "delta": {"type": "text_delta", "text": word}}),
                )
            };
            events.extend(self.words().filter(|_| is_text).map(delta));
        }
        let (stop, usage) =
            (self.stop("end_turn", "tool_use"), json!({"input_tokens": 10, "output_tokens": 5}));
        events.extend([
            ("message_delta", json!({"delta": {"stop_reason": stop}, "usage": usage})),
            ("message_stop", json!({})),
        ]);
        (
            json!({"id": "r1", "model": self.model, "content": blocks, "stop_reason": stop, "usage": usage}),
            events,
        )
    }

    fn gemini(&self) -> (Value, Vec<(&str, Value)>) {
        let thought = self.reasoning.iter().map(|(text, _)| json!({"text": text, "thought": true}));
        let calls = self
            .calls
            .iter()
            .map(|(_, name, args)| json!({"functionCall": {"name": name, "args": args}}));
        let mut parts = Vec::from_iter(
            thought.chain(self.words().map(|word| json!({"text": word}))).chain(calls),
        );
        // The signature is on the first call, or else on an empty part at the end.
        if let Some((_, signature)) = &self.reasoning {
            parts.extend(self.calls.is_empty().then(|| json!({"text": ""})));
            let at = parts.len() - self.calls.len().max(1);
            parts[at]["thoughtSignature"] = json!(signature);
        }
        let chunk = |parts: &[Value], finish: Option<&str>| {
            json!({"responseId": "r1", "modelVersion": self.model,
                "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
                "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": finish.map(|_| 5)}})
        };
        let events =
            parts.chunks(1).map(|part| chunk(part, None)).chain([chunk(&[], Some("STOP"))]);
        (chunk(&parts, Some("STOP")), events.map(|event| ("", event)).collect())
    }

    fn converse(&self) -> (Value, Vec<(&str, Value)>) {
        let (mut blocks, mut events) =
            (Vec::new(), vec![("messageStart", json!({"role": "assistant"}))]);
        let delta = |index: usize, delta| {
            ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}))
        };
        if let Some((text, signature)) = &self.reasoning {
            events.extend(
                [json!({"text": text}), json!({"signature": signature})]
                    .map(|each| delta(0, json!({"reasoningContent": each}))),
            );
            blocks.push(json!({"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}));
        }
        events.extend(self.words().map(|word| delta(blocks.len(), json!({"text": word}))));
        blocks.extend(self.some_text().map(|text| json!({"text": text})));
        for (id, name, input) in &self.calls {
            let start = json!({"contentBlockIndex": blocks.len(), "start": {"toolUse": {"toolUseId": id, "name": name}}});
            events.extend([
                ("contentBlockStart", start),
                delta(blocks.len(), json!({"toolUse": {"input": input.to_string()}})),
            ]);
            blocks.push(json!({"toolUse": {"toolUseId": id, "name": name, "input": input}}));
        }
        let (stop, usage) =
            (self.stop("end_turn", "tool_use"), json!({"inputTokens": 10, "outputTokens": 5}));
        events.extend([
            ("messageStop", json!({"stopReason": stop})),
            ("metadata", json!({"usage": usage})),
        ]);
        (
            json!({"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": stop, "usage": usage}),
            events,
        )
    }
}

/// One frame of AWS's event stream, with headers whose values are strings.
pub fn frame(headers: &[(&str, &str)], payload: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let header = |(name, value): &(&str, &str)| {
        [
            &[name.len() as u8],
            name.as_bytes(),
            &[STRING],
            &(value.len() as u16).to_be_bytes(),
            value.as_bytes(),
        ]
        .concat()
    };
    let (headers, payload) = (Vec::from_iter(headers.iter().flat_map(header)), payload.to_string());
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut frame =
        Vec::from_iter(lengths.into_iter().flat_map(|length| (length as u32).to_be_bytes()));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
