//! `audit_service LOCATION`: checks each log that replicas of the `service` example have left in a
//! database. It prints each breach, and then the number of sessions.
#![expect(clippy::print_stdout, reason = "the breaches are its output")]

use std::env;
use std::error::Error;

use futures::executor::block_on;
use invocant_core::store::{FindSessions, ReadLog, Session};
use invocant_histories::History;
use invocant_store_tests::{PATIENT, open};

fn main() -> Result<(), Box<dyn Error>> {
    let location = env::args().nth(1).ok_or("usage: audit_service LOCATION")?;
    block_on(async {
        let store = open(&location, PATIENT).await?;
        let sessions = store.find(FindSessions::new(1000)).await?;
        for session in &sessions {
            let log = store.read_log(ReadLog::new(Session::new(session.id()))).await?;
            let (idempotent, guarded) = (["add", "research", "read_page"], ["refund"]);
            for breach in History::breaches_of_log(session.id(), log, &idempotent, &guarded) {
                println!("{breach}");
            }
        }
        println!("{} sessions", sessions.len());
        Ok(())
    })
}
