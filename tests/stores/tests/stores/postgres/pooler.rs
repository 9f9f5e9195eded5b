//! Through PgBouncer in transaction mode, where no two statements need share a connection.

use std::env;
use std::sync::Arc;

use futures::executor::block_on;
use invocant_postgres::{PostgresStore, PostgresStoreBuilder};
use invocant_testing::{check_history_store, check_store};

use super::connecting::connect;
use super::faults::restart_under_load;
use super::listening::LISTENING;
use crate::conformance::InTurn;
use crate::support::Database;

fn through_pooler(database: &Database) -> PostgresStoreBuilder {
    let server = env::var("PGBOUNCER_URL").expect("PGBOUNCER_URL is not set: run .ci/postgres");
    let name = database.location.split('?').next().unwrap().rsplit('/').next().unwrap();
    PostgresStore::builder(format!("{server}/{name}?pgbouncer=true"))
}

#[test]
#[ignore = "needs PGBOUNCER_URL: run .ci/postgres"]
fn the_store_conforms_in_a_schema_of_its_own() {
    let database = Database::postgres();
    let store = connect(through_pooler(&database).schema("agents")).unwrap();
    block_on(async {
        check_store(&store).await.unwrap();
    });
    let schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'invocant%'";
    assert_eq!(database.sql(schemas), ["agents"]);
    assert_eq!(database.sql(LISTENING), [""; 0]);
}

#[test]
#[ignore = "needs PGBOUNCER_URL: run .ci/postgres"]
fn two_stores_reach_each_other_by_polling_alone() {
    let database = Database::postgres();
    let stores = [(); 2].map(|()| Arc::new(connect(through_pooler(&database)).unwrap()) as _);
    block_on(check_history_store(&InTurn::new(stores))).unwrap();
}

#[test]
#[ignore = "stops the server, and needs PGBOUNCER_URL: run .ci/postgres"]
fn restarts_behind_the_pooler_fail_no_call() {
    let database = Database::postgres();
    let store = through_pooler(&database).lease(invocant_store_tests::PATIENT);
    restart_under_load(&database, Arc::new(connect(store).unwrap()));
}
