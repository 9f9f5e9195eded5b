//! Tries a hosted model with your key, and prints what works and what it spent.
//!
//! ```sh
//! ANTHROPIC_API_KEY=... cargo run --example checkup -- anthropic/claude-sonnet-5-6
//! ```

mod checks;
mod patient;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use invocant::providers::{self, HttpModel, SmolTransport};
use invocant::testing::RecordingTransport;
use invocant_examples::Error;

use crate::checks::CHECKS;
use crate::patient::{LARGEST_REQUEST, Patient, Verdict};

/// Tries streaming, tools, reasoning, a structured answer, an image, a PDF, a cancel and the cache.
///
/// The key comes from the vendor's usual variable, such as OPENAI_API_KEY, since other users can
/// read a command line. It exits with 1 if a check has failed or was skipped.
#[derive(Parser)]
struct Flags {
    /// The model, such as anthropic/claude-sonnet-5-6
    #[arg(value_name = "VENDOR/MODEL")]
    model: String,
    /// The most tokens to spend, input and output together
    #[arg(
        long,
        value_name = "TOKENS",
        default_value_t = 60_000,
        value_parser = clap::value_parser!(u64).range(LARGEST_REQUEST + 1..)
    )]
    cap: u64,
    /// Save each request and response for a bug report, with no key
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The server, if it is not the vendor's own
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// How long each call may take
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    timeout: u64,
}

fn main() -> ExitCode {
    match smol::block_on(run(Flags::parse())) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("checkup: {error}");
            ExitCode::from(2)
        }
    }
}

/// Says whether every check ran and none failed.
async fn run(flags: Flags) -> Result<bool, Error> {
    let patient = Patient::new(model(&flags)?, flags.cap, Duration::from_secs(flags.timeout))?;
    println!("Trying {}, with a cap of {} tokens.\n", flags.model, flags.cap);
    println!("{:<11} {:<8} {:>6}  Detail", "Check", "Result", "Tokens");
    let mut is_well = true;
    for (name, check) in CHECKS {
        let before = patient.spent();
        let verdict = check(&patient).await.unwrap_or_else(|verdict| verdict);
        is_well &= !matches!(verdict, Verdict::Failed(_) | Verdict::Skipped(_));
        let (word, detail) = verdict.parts();
        // A server's words must not move the cursor or break the table.
        let detail = detail.replace(char::is_control, " ");
        println!("{name:<11} {word:<8} {:>6}  {detail:.300}", patient.spent() - before);
    }
    let used = patient.metrics();
    println!(
        "\nSpent {} tokens in {} requests: {} of input, of which {} were cached, and {} of output. \
         {} of them are estimates.",
        patient.spent(),
        used.llm_calls(),
        used.input_tokens(),
        used.cached_tokens(),
        used.output_tokens(),
        used.estimated_tokens(),
    );
    Ok(is_well)
}

fn model(flags: &Flags) -> Result<HttpModel, Error> {
    let transport = SmolTransport::new()?;
    let model = match &flags.record {
        Some(path) => providers::model(RecordingTransport::create(transport, path)?, &flags.model)?,
        None => providers::model(transport, &flags.model)?,
    };
    Ok(match &flags.base_url {
        Some(url) => model.base_url(url)?,
        None => model,
    })
}
