//! What Temporal keeps of a call.

use std::error::Error;
use std::fs;

use invocant_temporal::CallWorkflow;
use temporalio_client::{UntypedWorkflow, WorkflowHistory};
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use crate::prelude::*;

pub async fn replay(json: &[u8]) -> Result<(), Box<dyn Error>> {
    let options = WorkflowReplayerOptions::new().register_workflow::<CallWorkflow>()?;
    WorkflowReplayer::new(options.build())?
        .replay_workflow(WorkflowHistory::from_json(json)?)
        .await?;
    Ok(())
}

/// The history of a workflow's last run, as text in which its payloads can be searched.
pub async fn bytes(fleet: &Fleet, id: &str) -> String {
    let workflow = connect(&fleet.server.address).await.get_workflow_handle::<UntypedWorkflow>(id);
    let events = workflow.fetch_history(Default::default()).into_events().await.unwrap();
    let bytes = Vec::from_iter(events.iter().flat_map(prost::Message::encode_to_vec));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn recorded_histories_replay() {
    let files =
        Vec::from_iter(fs::read_dir("tests/fixtures").unwrap().map(|file| file.unwrap().path()));
    assert!(files.len() >= 9);
    for file in files {
        let json = fs::read_to_string(&file).unwrap();
        replay(json.as_bytes()).await.unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let changed = json.replace("invocant.turn.v1", "another.activity");
        assert!(replay(changed.as_bytes()).await.is_err(), "{file:?} proves nothing");
    }
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_thousand_turns_with_large_results_complete_and_add_little_to_the_history() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let outcome = end(&fleet.start("long", json!({"steps": 999, "bytes": 20_000})).await).await;
    assert_eq!((outcome.text(), outcome.usage().llm_calls()), ("Done.", 1000));
    let results = fleet.results("long").await;
    assert_eq!(results.iter().filter(|result| result.len() > 20_000).count(), 999);

    let runs = fleet.runs("long").await;
    let per_turn = runs.iter().map(|(_, bytes)| bytes).sum::<i64>() / 1000;
    println!("{} runs, and {per_turn} bytes of history a turn", runs.len());
    assert!(runs.len() > 1 && (100..3000).contains(&per_turn));
    replay(runs.last().unwrap().0.to_string().as_bytes()).await.unwrap();
}
