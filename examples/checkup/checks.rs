//! The checks. Each asks for something that only a working request can give.

use std::mem;
use std::pin::Pin;

use invocant::message::Document;
use invocant::model::{ModelSettings, ReasoningEffort};
use invocant::{
    AgentBuilder, CancellationToken, Content, Conversation, Image, InvokeErrorKind, InvokeOutput,
    Tool,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::patient::{Heard, Patient, Verdict};

/// A check that cannot go on leaves early with its verdict.
type Outcome = Result<Verdict, Verdict>;
type Check = fn(&Patient) -> Pin<Box<dyn Future<Output = Outcome> + '_>>;

pub const CHECKS: [(&str, Check); 8] = [
    ("streaming", |patient| Box::pin(streaming(patient))),
    ("tools", |patient| Box::pin(tools(patient))),
    ("reasoning", |patient| Box::pin(reasoning(patient))),
    ("structured", |patient| Box::pin(structured(patient))),
    ("image", |patient| Box::pin(image(patient))),
    ("pdf", |patient| Box::pin(pdf(patient))),
    ("cancel", |patient| Box::pin(cancel(patient))),
    ("cache", |patient| Box::pin(cache(patient))),
];

const WEATHER: &str = "What is the weather in Oslo?";
const DEGREES: &str = "17";
/// Prompts of about 1,500 and 6,300 tokens. Most models cache from 1,024, and some from 4,096.
const RULES_FOR_CACHE: [usize; 2] = [100, 420];

#[derive(Deserialize, JsonSchema)]
struct Place {
    city: String,
}

async fn ask(
    patient: &Patient,
    agent: AgentBuilder,
    message: impl Into<Content>,
    conversation: Conversation,
) -> Result<(InvokeOutput, Heard), Verdict> {
    let (call, heard) = patient.call(agent, message)?;
    let output = patient.runtime.invoke(call.conversation(conversation)).await;
    let output = output.map_err(|error| patient.judge(error))?;
    Ok((output, mem::take(&mut heard.lock().unwrap())))
}

/// Whether the answer has `word`, which the model can know only from what the check has sent.
fn expect(word: &str, output: &InvokeOutput, heard: Heard) -> Verdict {
    let answer = output.text().trim();
    match heard.left_out {
        Some(left_out) => Verdict::Unsure(left_out),
        None if answer.to_lowercase().contains(word) => Verdict::Works(format!("{answer:.60}")),
        None => Verdict::Unsure(format!("the answer lacks {word:?}: {answer:.60}")),
    }
}

async fn streaming(patient: &Patient) -> Outcome {
    let question = "Count from 1 to 30, and say nothing else.";
    let (_, heard) = ask(patient, patient.agent(), question, Conversation::new()).await?;
    Ok(match heard.pieces_of_text {
        0 | 1 => Verdict::Unsure("the answer did not come in pieces".to_owned()),
        pieces => Verdict::Works(format!("{pieces} pieces")),
    })
}

fn forecaster(patient: &Patient) -> AgentBuilder {
    let weather = async |Place { city }| format!("{DEGREES} degrees in {city}");
    let agent = patient.agent().system_prompt("Use the tool.").list_tools(false);
    agent.tool(Tool::from_fn("get_weather", "Get weather", weather))
}

async fn tools(patient: &Patient) -> Outcome {
    let (output, heard) = ask(patient, forecaster(patient), WEATHER, Conversation::new()).await?;
    Ok(match output.metrics().tool_calls() {
        0 => Verdict::Unsure("the model did not call the tool".to_owned()),
        _ => expect(DEGREES, &output, heard),
    })
}

/// It has a tool, so that the server must also take its own reasoning back.
async fn reasoning(patient: &Patient) -> Outcome {
    let settings = ModelSettings::new().with_reasoning(ReasoningEffort::Medium);
    let question =
        format!("{WEATHER} Work out whether the square of that is nearer to 280 or 300.");
    let agent = forecaster(patient).settings(settings);
    let (output, heard) = ask(patient, agent, question, Conversation::new()).await?;
    Ok(match (heard.bytes_of_reasoning, output.metrics().reasoning_tokens()) {
        (0, 0) => Verdict::Unsure(heard.left_out.unwrap_or("the model showed none".to_owned())),
        (0, tokens) => Verdict::Unsure(format!("{tokens} tokens were billed, and no text came")),
        (bytes, _) => Verdict::Works(format!("{bytes} bytes of it")),
    })
}

async fn structured(patient: &Patient) -> Outcome {
    let (call, _) = patient.call(patient.agent(), "Name the capital of Norway.")?;
    let output = patient.runtime.invoke_structured::<Place>(call).await;
    let Place { city } = output.map_err(|error| patient.judge(error))?.into_value();
    Ok(Verdict::Works(format!("city: {city:.60}")))
}

async fn image(patient: &Patient) -> Outcome {
    let question = Content::from("What colour is this picture? Answer with one word.")
        .with_image(Image::from_bytes("image/png", include_bytes!("red.png")));
    let (output, heard) = ask(patient, patient.agent(), question, Conversation::new()).await?;
    Ok(expect("red", &output, heard))
}

async fn pdf(patient: &Patient) -> Outcome {
    let question = Content::from("Which animal does this document name? Answer with one word.")
        .with_document(Document::from_bytes("application/pdf", include_bytes!("walrus.pdf")));
    let (output, heard) = ask(patient, patient.agent(), question, Conversation::new()).await?;
    Ok(expect("walrus", &output, heard))
}

/// Stops at the first word, and then goes on with the conversation that is left.
async fn cancel(patient: &Patient) -> Outcome {
    let (call, _) = patient.call(patient.agent(), "Count from 1 to 200.")?;
    let token = CancellationToken::new();
    let call = call.cancellation_token(token.clone()).on_chunk(move |_| token.cancel());
    let conversation = match patient.runtime.invoke(call).await {
        Ok(_) => return Ok(Verdict::Unsure("the answer was over before the cancel".to_owned())),
        Err(error) if error.kind() == InvokeErrorKind::Cancelled => error.into_conversation(),
        Err(error) => return Err(patient.judge(error)),
    };
    ask(patient, patient.agent(), "Never mind. Say hello.", conversation).await?;
    Ok(Verdict::Works("stopped in mid-stream, and went on".to_owned()))
}

async fn cache(patient: &Patient) -> Outcome {
    for rules in RULES_FOR_CACHE {
        let rule = |number| format!("Rule {number}: greet the guest with a single short word.\n");
        let agent = || patient.agent().system_prompt(String::from_iter((0..rules).map(rule)));
        let (first, _) = ask(patient, agent(), "Good morning.", Conversation::new()).await?;
        let (second, _) = ask(patient, agent(), "Good night.", first.into_conversation()).await?;
        let (cached, all) = (second.metrics().cached_tokens(), second.metrics().input_tokens());
        if cached > all / 2 {
            return Ok(Verdict::Works(format!("{cached} of {all} tokens were cached")));
        }
    }
    Ok(Verdict::Unsure("most of a repeated prompt was billed afresh".to_owned()))
}
