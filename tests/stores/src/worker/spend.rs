//! Calls under an account. Their model prints `used` and the tokens of each request as it takes it up.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use invocant_core::model::ModelSettings;
use invocant_core::store::FindSessions;
use invocant_core::{
    Agent, Budget, Invocation, InvokeContext, InvokeErrorKind, Reply, Runtime, Usage,
};
use invocant_store_tests::Store;
use invocant_testing::{ScriptedModel, Step};

use crate::Result;

const AT_ONCE: usize = 334;
const QUESTION: &str = "What does it cost to ask this question?";

/// It counts a token for each byte, which is the worst that a tokenizer can do.
fn model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        let random = InvokeContext::current().random();
        let input: usize = request.messages().iter().map(|message| message.text().len()).sum();
        let limit = request.settings().max_output_tokens().map_or(u64::MAX, u64::from);
        let output = (100 + random % 150).min(limit);
        println!("used {}", input as u64 + output);
        let reply = Reply::text("A lot.").with_usage(Usage::new(input as u64, output));
        Step::from(reply).after(Duration::from_millis(random % 31))
    })
}

/// Runs rounds of calls at once until none gets through, and then prints `spent`. Those that a killed
/// process of this lane has left are recovered, and are not told their accounts.
pub(crate) async fn spend(store: Arc<dyn Store>, lane: &str, cap: u64) -> Result {
    let settings = ModelSettings::new().with_max_output_tokens(200);
    let agent = Agent::builder("a", model()).settings(settings).build()?;
    let runtime = Runtime::builder().agent(agent).history(store.clone()).build()?;
    let prefix = format!("{lane}/");
    for round in 0.. {
        let left = store.find(FindSessions::new(AT_ONCE).with_prefix(&prefix).abandoned()).await?;
        let recovered =
            left.iter().map(|session| Invocation::recover("a").session_id(session.id()));
        let new = (0..).map(|number| {
            Invocation::new("a", QUESTION)
                .session_id(format!("{prefix}{}/{round}/{number}", process::id()))
                .account(format!("user/{}", number % 10), Budget::new())
                .account("company", Budget::new().tokens(cap))
        });
        let calls = recovered.chain(new).take(AT_ONCE).map(|call| runtime.invoke(call));
        let mut is_spent = left.len() < AT_ONCE;
        for outcome in join_all(calls).await {
            is_spent &= outcome.is_err_and(|error| error.kind() == InvokeErrorKind::Budget);
        }
        if is_spent {
            break;
        }
    }
    println!("spent");
    std::future::pending().await
}
