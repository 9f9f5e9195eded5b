//! The client scenarios of `@modelcontextprotocol/conformance`. `.ci/mcp` installs the suite.
//!
//! For each scenario the suite starts its servers, runs this test binary as the client, and writes
//! down what it saw.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use futures::executor::block_on;
use invocant_core::Answer;
use invocant_mcp::{McpServer, OAuth};
use reqwest::Url;
use serde_json::{Value, json};

use crate::support::{Host, agent, answering, call, names, variable};

const KNOWN_FAILURES: [&str; 3] = [
    // This client does not offer these two.
    "auth/client-credentials-jwt",
    "auth/cross-app-access-complete-flow",
    // Its metadata names another issuer than the one it was fetched from, which RFC 8414 forbids.
    "auth/2025-03-26-oauth-metadata-backcompat",
];

/// In these the client is right to give up.
const MUST_FAIL: [&str; 2] = ["auth/resource-mismatch", "auth/scope-retry-limit"];

fn suite() -> Command {
    let mut command = Command::new(variable("MCP_NODE"));
    command.args(["--require", &variable("MCP_LOOPBACK"), &variable("MCP_CONFORMANCE_SCRIPT")]);
    command
}

#[test]
#[ignore = "needs the conformance suite: run .ci/mcp"]
fn every_scenario_but_the_known_failures_passes() {
    let listed = String::from_utf8(suite().args(["list", "--client"]).output().unwrap().stdout);
    let listed = listed.unwrap();
    let scenarios = listed.lines().filter_map(|line| line.strip_prefix("  - ")?.split(' ').next());
    let scenarios = Vec::from_iter(scenarios.filter(|name| !KNOWN_FAILURES.contains(name)));
    assert_eq!(scenarios.len(), 23, "{listed}");
    let faults = Vec::from_iter(scenarios.into_iter().flat_map(faults_in));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn faults_in(scenario: &str) -> Vec<String> {
    let results = tempfile::tempdir().unwrap();
    let this = std::env::current_exe().unwrap();
    let client = format!("{} --exact conformance::as_the_client --ignored", this.display());
    let mut run = suite();
    run.args(["client", "--timeout", "120000", "--scenario", scenario, "--command", &client]);
    run.arg("-o").arg(results.path()).output().unwrap();

    let mut folder = results.path().to_owned();
    while !folder.join("checks.json").exists() {
        folder = folder.read_dir().unwrap().next().expect(scenario).unwrap().path();
    }
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let checks: Vec<Value> = serde_json::from_str(&read("checks.json")).unwrap();
    let passed = checks.iter().filter(|check| check["status"] == "SUCCESS").count();
    let failed = checks.iter().filter(|check| {
        // Reconnecting too early is a fault of the client. Being late is one of a loaded machine.
        let is_late =
            check["id"] == "client-sse-retry-timing" && check["details"]["tooEarly"] == false;
        !is_late && check["status"] != "SUCCESS" && check["status"] != "INFO"
    });
    let mut faults = Vec::from_iter(failed.map(|check| format!("{scenario}: {check}")));
    if passed == 0 || !read("stdout.txt").contains("1 passed") {
        faults.push(format!("{scenario}: {passed} checks passed, and {}", read("stdout.txt")));
    }
    // Written past the harness, which would keep it out of the log of a run that passes.
    let report = format!("{scenario}: {passed} checks passed, {} failed\n", faults.len());
    std::io::stderr().write_all(report.as_bytes()).unwrap();
    faults
}

#[test]
#[ignore = "the client, which the conformance suite starts"]
fn as_the_client() {
    let scenario = variable("MCP_CONFORMANCE_SCENARIO");
    let context =
        std::env::var("MCP_CONFORMANCE_CONTEXT").map_or(json!({}), |it| it.parse().unwrap());
    let client = context["client_id"].as_str().zip(context["client_secret"].as_str());
    let user = OAuth::sign_in("http://localhost:3000/callback", |sign_in| {
        smol::unblock(move || Ok(redirect_of(&Url::parse(sign_in.url())?)?))
    });
    let oauth = match client {
        Some((id, secret)) if scenario.contains("client-credentials") => {
            OAuth::client_credentials(id, secret)
        }
        Some((id, secret)) => user.client_id(id).client_secret(secret),
        // The suite expects this id, and nobody fetches it.
        None => user.client_metadata_url("https://conformance-test.local/client-metadata.json"),
    };
    let server = McpServer::http(std::env::args().next_back().unwrap()).oauth(oauth);
    let outcome = block_on(async {
        let mcp = server.allow_questions().connect().await?;
        for tool in names(&mcp) {
            if scenario.starts_with("elicitation") {
                let agent = agent(&mcp, &tool, json!({}));
                answering(&Host::Bare.runtime(), agent, Answer::result("{}")).await;
                continue;
            }
            call(&mcp, &tool, json!({"a": 17, "b": 25})).await?;
        }
        mcp.close().await;
        Ok::<_, invocant_core::ToolError>(())
    });
    assert_eq!(outcome.is_err(), MUST_FAIL.contains(&&*scenario), "{outcome:?}");
}

/// Plays the browser. The suite's authorization server asks nothing, and redirects at once.
fn redirect_of(page: &Url) -> std::io::Result<String> {
    let port = page.port().unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let target = format!("{}?{}", page.path(), page.query().unwrap_or_default());
    write!(stream, "GET {target} HTTP/1.0\r\nhost: localhost:{port}\r\n\r\n")?;
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let location = lines.find_map(|line| Some(line.strip_prefix("Location: ")?.to_owned()));
    location.ok_or_else(|| std::io::Error::other("the page did not redirect"))
}
