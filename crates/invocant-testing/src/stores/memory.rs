use invocant_core::store::{
    Forget, Memory, MemoryScope, MemoryStore, Recall, Remember, StoreErrorKind,
};

use super::check::{AWKWARD, Check, promise};

pub(super) async fn recall(
    store: &dyn MemoryStore,
    scope: &MemoryScope,
    query: &str,
) -> Check<Vec<String>> {
    let found = store.recall(Recall::new(scope, query, usize::MAX)).await?;
    Ok(found.iter().map(|memory| memory.text().to_owned()).collect())
}

async fn filled(store: &dyn MemoryStore, key: &str, texts: &[&str]) -> Check<MemoryScope> {
    let scope = MemoryScope::key(key);
    for text in texts {
        store.remember(Remember::new(&scope, text)).await?;
    }
    Ok(scope)
}

pub(super) async fn ranks_by_shared_words(store: &dyn MemoryStore) -> Check {
    let texts = ["drinks black tea", "drinks green tea", "rides green bikes", "owns one cat"];
    let scope = filled(store, "ranking", &texts).await?;
    let found = recall(store, &scope, "Green, TEA?").await?;
    promise!("any shared word is a match", found.len(), 3);
    promise!("the best match is first", found[0], texts[1]);
    let best = store.recall(Recall::new(&scope, "green tea", 1)).await?;
    promise!("a limit keeps the best", Vec::from_iter(best.iter().map(Memory::text)), [texts[1]]);
    promise!("no shared word is no match", recall(store, &scope, "coffee").await?.len(), 0);
    let newest = store.recall(Recall::new(&scope, " \n", 2)).await?;
    let newest = Vec::from_iter(newest.iter().map(Memory::text));
    promise!("a blank query gives the newest", newest, [texts[3], texts[2]]);
    Ok(())
}

pub(super) async fn keeps_scopes_apart(store: &dyn MemoryStore) -> Check {
    let scopes = AWKWARD.map(MemoryScope::key).into_iter().chain(AWKWARD.map(MemoryScope::session));
    let mut stored = Vec::new();
    for scope in scopes {
        let text = format!("shared {}", scope.as_str());
        let memory = store.remember(Remember::new(&scope, &text)).await?;
        promise!("a text is stored as it is", memory.text(), text);
        stored.push((scope, memory));
    }
    let stranger = MemoryScope::key("stranger");
    for (scope, memory) in stored {
        let forgotten = store.forget(Forget::one(&stranger, memory.id())).await?;
        promise!("an id is of no use in another scope", forgotten, 0);
        for query in ["", "shared"] {
            let found = store.recall(Recall::new(&scope, query, 10)).await?;
            promise!("a scope has its own memories", found, std::slice::from_ref(&memory));
        }
        promise!("a scope is forgotten alone", store.forget(Forget::all(&scope)).await?, 1);
    }
    Ok(())
}

/// A ranking that counts words over all scopes would tell one tenant which words another uses.
pub(super) async fn ranks_without_other_scopes_words(store: &dyn MemoryStore) -> Check {
    filled(store, "crowd", &["something else"; 20]).await?;
    let scope = filled(store, "prober", &["merger plan", "layoff plan"]).await?;
    let before = recall(store, &scope, "merger layoff").await?;
    promise!("both memories match", before.len(), 2);
    filled(store, "victim", &[before[0].as_str(); 8]).await?;
    let after = recall(store, &scope, "merger layoff").await?;
    promise!("another scope's words do not change the order", after, before);
    Ok(())
}

pub(super) async fn takes_queries_as_text(store: &dyn MemoryStore) -> Check {
    let scope = filled(store, "syntax", &["salt AND pepper", "plain\0rice", "?!"]).await?;
    promise!("an operator is a word", recall(store, &scope, "AND").await?, ["salt AND pepper"]);
    for query in [
        "\"rice",
        "rice'",
        "rice*",
        "-rice",
        "!rice",
        "NOT rice",
        "rice & beans",
        "rice OR",
        "(rice",
        "NEAR(rice beans)",
        "text:rice",
        "^rice",
        "beans <-> rice",
        "rice\\",
        "beans\0rice",
    ] {
        let found = recall(store, &scope, query).await?;
        promise!(
            "a query has no operators",
            (query, found),
            (query, vec!["plain\0rice".to_owned()])
        );
    }
    for query in ["%", "*", "_", "ri*", "ri%", "ri:*", "\"", "''", "\0", "|", "' OR 1=1 --"] {
        let found = recall(store, &scope, query).await?.len();
        promise!("a query has no patterns", (query, found), (query, 0));
    }
    promise!("a text with no words is kept", recall(store, &scope, "").await?.len(), 3);
    Ok(())
}

pub(super) async fn finds_every_script(store: &dyn MemoryStore) -> Check {
    let cases = [
        ("我住在北京，养了一只猫", "北京"),
        ("京剧来自北方", "京剧"),
        ("用Rust写代码", "rust"),
        ("ラーメンが好きです", "ラーメン"),
        ("서울에서 살아요", "서울"),
        ("ฉันชอบกินข้าวผัด", "ข้าวผัด"),
        ("Живёт в Москве", "МОСКВЕ"),
        ("يسكن في القاهرة", "القاهرة"),
        ("मुझे हिन्दी पसंद है", "हिन्दी"),
        ("Fährt nach Zürich", "ZÜRICH"),
        ("mail ada@example.com, v1.25", "example"),
    ];
    let scope = filled(store, "scripts", &cases.map(|(text, _)| text)).await?;
    for (text, query) in cases.into_iter().chain([(cases[0].0, "猫")]) {
        let found = recall(store, &scope, query).await?;
        promise!("text in any script is found", found.first().map(String::as_str), Some(text));
    }
    Ok(())
}

pub(super) async fn takes_long_texts(store: &dyn MemoryStore) -> Check {
    let words = String::from_iter((0..2500).map(|number| format!("w{number} ")));
    let texts = [words, "x".repeat(16 * 1024), ('\u{4e00}'..).take(5400).collect()];
    let scope = filled(store, "long", &texts.each_ref().map(String::as_str)).await?;
    for text in &texts {
        promise!("16 KiB works as text and query", recall(store, &scope, text).await?, [&**text]);
    }
    promise!("the end of a text is found", recall(store, &scope, "w2499").await?, texts[..1]);
    let scope = MemoryScope::key(&texts.concat());
    match store.remember(Remember::new(&scope, "far")).await {
        Ok(_) => promise!("a long scope is kept", recall(store, &scope, "far").await?, ["far"]),
        Err(error) => promise!("or it is refused", error.kind(), StoreErrorKind::InvalidInput),
    }
    Ok(())
}

pub(super) async fn forgets(store: &dyn MemoryStore) -> Check {
    let scope = filled(store, "forgetting", &["first fact", "second fact"]).await?;
    let last = store.remember(Remember::new(&scope, "third fact")).await?.id();
    for (id, count) in [(last, 1), (last, 0), (u64::MAX, 0)] {
        promise!(
            "forget counts what it deleted",
            store.forget(Forget::one(&scope, id)).await?,
            count
        );
    }
    promise!("what is forgotten is not found", recall(store, &scope, "third").await?.len(), 0);
    promise!("the rest stays", recall(store, &scope, "fact").await?.len(), 2);
    let mut used = vec![last];
    for count in [3, 1, 1, 1] {
        let id = store.remember(Remember::new(&scope, "new fact")).await?.id();
        promise!("an id is never used again", used.contains(&id), false);
        used.push(id);
        promise!("a whole scope is forgotten", store.forget(Forget::all(&scope)).await?, count);
    }
    promise!("nothing is left", recall(store, &scope, "fact").await?.len(), 0);
    Ok(())
}
