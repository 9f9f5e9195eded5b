//! The manual's way to erase a user whose call still runs on another replica.

use futures::TryStreamExt;
use invocant::store::{
    Account, DeleteSessions, Export, Forget, HistoryStore, InMemoryStore, MemoryScope, MemoryStore,
    memory_tools,
};

use crate::prelude::*;
use crate::reaching::gate;
use crate::refunds::asking;
use crate::stores::stored;

everywhere!(nothing_of_an_erased_user_comes_back);

async fn nothing_of_an_erased_user_comes_back(host: Host) {
    let (store, started, open) = (InMemoryStore::new(), Signal::default(), Signal::default());
    let remember =
        |text| asking([ToolCall::new("", "remember", &json!({"text": text}).to_string())]);
    let model = script![remember("Early."), calls(&["gate"]), remember("Late."), done()];
    let top = agent(model).tools(memory_tools(store.clone())).tool(gate(&started, &open));
    let top = top.build().unwrap();
    let [here, there] = [(); 2].map(|()| stored(&host, store.clone(), &top));
    let export = async || {
        let lines = Export::with_prefix(&store, "ada/").with_memories(&store, &["ada"]).lines();
        lines.try_collect::<Vec<_>>().await.unwrap()
    };
    let nothing = export().await;

    let call = go().session_id("ada/1").account("ada", Budget::new());
    let mut call = here.invoke(call.extension(MemoryScope::key("ada")));
    started.drive(&mut call).await;
    let erase = async {
        let session = there.session("ada/1");
        assert!(session.cancel().await.unwrap());
        session.watch().try_for_each(|_| ready(Ok(()))).await.unwrap();
        assert_eq!(store.delete_many(DeleteSessions::with_prefix("ada/")).await.unwrap(), 1);
        assert_eq!(store.forget(Forget::all(&MemoryScope::key("ada"))).await.unwrap(), 1);
        assert_eq!(there.account("ada").await.unwrap().spent().llm_calls(), 2);
        there.delete_account("ada").await.unwrap();
        open.set();
    };
    assert_eq!(join(erase, call).await.1.unwrap_err().kind(), InvokeErrorKind::Cancelled);
    assert_eq!(export().await, nothing);
    assert_eq!(there.account("ada").await.unwrap(), Account::default());
}
