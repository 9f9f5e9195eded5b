//! The stores, and the loop's use of them.

#[test]
fn the_in_memory_store_conforms() {
    let store = invocant_core::store::InMemoryStore::new();
    futures::executor::block_on(invocant_testing::check_store(&store)).unwrap();
}

#[test]
fn the_sqlite_store_conforms() {
    futures::executor::block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let store = invocant_sqlite::SqliteStore::open(folder.path().join("db")).await.unwrap();
        invocant_testing::check_store(&store).await.unwrap();
    });
}
