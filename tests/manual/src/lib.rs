//! Makes a doc-test of each block of Rust in the README and the manual.

macro_rules! pages {
    ($($page:ident),+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../docs/", stringify!($page), ".md"))]
            mod $page {}
        )+

        #[test]
        fn every_page_is_tested_here_and_linked_from_the_readme() {
            let pages = [$(concat!(stringify!($page), ".md"),)+ "front-ends.md"];
            // invocant-temporal tests its own page, so that this package need not build it.
            let pages = [&pages[..], &["temporal.md"]].concat();
            for file in std::fs::read_dir("../../docs").unwrap() {
                let name = file.unwrap().file_name().into_string().unwrap();
                let is_linked = include_str!("../../../README.md").contains(&format!("(docs/{name})"));
                assert!(!name.ends_with(".md") || (pages.contains(&&*name) && is_linked), "{name}");
            }
        }
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

// Its file's name is no identifier.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/front-ends.md")]
mod front_ends {}

pages!(
    agents,
    architecture,
    calls,
    compaction,
    context,
    costs,
    editors,
    examples,
    executors,
    format,
    guarantees,
    guardrails,
    limits,
    mcp,
    models,
    performance,
    prompts,
    providers,
    replicas,
    requests,
    sessions,
    stores,
    suspending,
    testing,
    tools,
    tracing,
    tutorial,
    wasm,
    workspace
);
