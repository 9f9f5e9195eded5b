//! Taking a conversation back to an earlier message.

use crate::loaded_skills::load;
use crate::prelude::*;

tests_on!([smol_own, simulated, bare]: a_conversation_is_rewound_with_its_log);

async fn a_conversation_is_rewound_with_its_log(host: Host) {
    let model = script![load("review"), done(), calls(&["read"])];
    let skill = Skill::new("review", "", "").allow_tools(["read"]);
    let tools = [named("read").needs_approval(), named("write")];
    let runtime =
        host.runtime(agent(model.clone()).tools(tools).skills([skill]).offer_skills(true));
    let first = runtime.invoke(go()).await.unwrap().into_conversation();
    let mut conversation =
        runtime.invoke(go().conversation(first.clone())).await.unwrap_err().into_conversation();
    conversation.rewind(6);
    assert_eq!((conversation.messages().len(), conversation.pending().len()), (5, 0));
    conversation.rewind(4);
    assert_eq!(json!(conversation), json!(first));
    conversation.rewind(1);
    runtime.invoke(Invocation::resume("agent").conversation(conversation)).await.unwrap();
    assert_eq!(model.requests()[3].tools(), ["read", "write", "load_skill"]);
}
