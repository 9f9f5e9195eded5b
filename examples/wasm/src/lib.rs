//! A weather assistant for JavaScript. `page.js` uses it in a browser, and `worker.js` in workerd.
#![cfg(target_family = "wasm")]

use std::sync::Arc;

use invocant::executor::LocalScope;
use invocant::executor::WasmExecutor;
use invocant::providers::{FetchTransport, OpenAiChat};
use invocant::{
    Agent, Answer, Conversation, Invocation, InvokeContext, Pending, Runtime, ToolError,
};
use js_sys::{Function, JSON, Promise};
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::AbortSignal;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    city: String,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Question {
    user: String,
    message: String,
    /// That of the last outcome, as JSON text. It is all that a suspended call needs to go on.
    conversation: Option<String>,
    needs_approval: bool,
    /// The id of a pending request.
    approve: Option<String>,
}

#[derive(serde::Serialize)]
struct Outcome<'a> {
    text: &'a str,
    error: Option<String>,
    pending: &'a [Pending],
    conversation: String,
}

#[wasm_bindgen]
pub struct Assistant {
    runtime: Runtime,
    model: Arc<OpenAiChat>,
    weather: Function,
}

#[wasm_bindgen]
impl Assistant {
    /// `weather` is `async (user, city) => text`.
    #[wasm_bindgen(constructor)]
    pub fn new(base_url: &str, model: &str, weather: Function) -> Result<Self, JsError> {
        let model = OpenAiChat::new(FetchTransport::new(), model).base_url(base_url)?;
        let runtime = Runtime::builder().executor(WasmExecutor::new()).build()?;
        Ok(Self { runtime, model: Arc::new(model), weather })
    }

    /// Answers a [`Question`] with an [`Outcome`]. `show` gets each piece of text, and the text
    /// that a retry takes back.
    pub async fn ask(
        &self,
        question: JsValue,
        show: Function,
        signal: Option<AbortSignal>,
    ) -> Result<JsValue, JsValue> {
        let question = String::from(JSON::stringify(&question)?);
        let question = serde_json::from_str(&question).map_err(JsError::from)?;
        JSON::parse(&self.answer(question, show, signal).await?)
    }
}

impl Assistant {
    async fn answer(
        &self,
        question: Question,
        show: Function,
        signal: Option<AbortSignal>,
    ) -> Result<String, JsError> {
        // A scope for each call keeps the tool's I/O inside its own request, as workerd demands.
        let scope = LocalScope::new();
        let tool = scope.tool("get_weather", "Get weather", async |Place { city }| {
            self.weather_in(&city).await.ok_or(ToolError::message("there is no forecast"))
        });
        let tool = if question.needs_approval { tool.needs_approval() } else { tool };
        let agent = Agent::builder("weather", self.model.clone()).system_prompt("Use the tool.");
        let agent = agent.list_tools(false).tool(tool).build()?;

        let conversation =
            question.conversation.as_deref().map(serde_json::from_str).transpose()?;
        let show = SendWrapper::new(show);
        let mut invocation = Invocation::new(agent, question.message)
            .session_id(question.user)
            .conversation(conversation.unwrap_or_else(Conversation::new))
            .on_chunk(move |chunk| {
                drop(show.call2(&JsValue::NULL, &chunk.text().into(), &chunk.discarded().into()));
            });
        if let Some(id) = question.approve {
            invocation = invocation.answer(id, Answer::approve());
        }

        let handle = self.runtime.invoke_async(invocation);
        if let Some(signal) = &signal {
            let control = handle.control();
            if signal.aborted() {
                control.cancel();
            }
            let cancel = Closure::<dyn Fn()>::new(move || control.cancel()).into_js_value();
            drop(signal.add_event_listener_with_callback("abort", cancel.unchecked_ref()));
        }
        let result = scope.run_until(handle).await;
        let (text, error, pending, conversation) = match &result {
            Ok(output) => (output.text(), None, &[][..], output.conversation()),
            Err(error) => {
                (error.text(), Some(error.to_string()), error.pending(), error.conversation())
            }
        };
        let conversation = serde_json::to_string(conversation)?;
        Ok(serde_json::to_string(&Outcome { text, error, pending, conversation })?)
    }

    async fn weather_in(&self, city: &str) -> Option<String> {
        let user = InvokeContext::current().session_id().into();
        let forecast = self.weather.call2(&JsValue::NULL, &user, &city.into()).ok()?;
        let forecast = JsFuture::from(Promise::resolve(&forecast)).await.ok()?.as_string()?;
        // Other calls have run meanwhile, and the context is this call's again.
        Some(format!("For {}: {forecast}", InvokeContext::current().session_id()))
    }
}
