use invocant_core::{Agent, Invocation, Reply};
use invocant_fs::load_skills;
use invocant_testing::ScriptedModel;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Host, put, results};

on_each_executor!(a_loaded_skill_names_its_directory_and_its_files_alone_can_be_read);

async fn a_loaded_skill_names_its_directory_and_its_files_alone_can_be_read(host: Host) {
    let top = TempDir::new().unwrap();
    let skill = "---\ndescription: d\n---\nRead references/forms.md";
    for (path, text) in [
        ("pdf/SKILL.md", skill),
        ("pdf/references/forms.md", "Fill them in."),
        ("pdf/long.txt", &"line\n".repeat(13_108)),
        ("other/SKILL.md", skill),
        ("other/secret", "secret"),
        ("plain/SKILL.md", skill),
    ] {
        put(&top.path().join(path), text);
    }
    let (directory, secret) = (top.path().join("pdf"), top.path().join("other/secret"));
    #[cfg(unix)]
    std::os::unix::fs::symlink(&secret, directory.join("link")).unwrap();
    let skills = load_skills(top.path()).await.unwrap().into_skills();
    let directory = directory.canonicalize().unwrap();
    assert_eq!((skills[1].directory(), skills[2].directory()), (directory.to_str(), None));

    let outside = Err("only what is inside the skill's directory");
    let cases = [
        (json!({"id": "pdf", "path": "references/forms.md"}), Ok("Fill them in.")),
        (json!({"id": "pdf", "path": directory.join("references/forms.md")}), Ok("Fill them in.")),
        (json!({"id": "pdf", "path": "long.txt"}), Ok("read on with offset=13108]")),
        (json!({"id": "pdf", "path": "long.txt", "offset": 13_109}), Err("Lower offset.")),
        (json!({"id": "pdf", "path": "forms.md"}), Err(r#"It has "SKILL.md", "long.txt", "ref"#)),
        (json!({"id": "pdf", "path": "../other/secret"}), outside),
        (json!({"id": "pdf", "path": secret}), outside),
        #[cfg(unix)]
        (json!({"id": "pdf", "path": "link"}), outside),
        (json!({"id": "other", "path": "secret"}), Err("is not loaded")),
    ];
    let reads =
        cases.iter().map(|(asked, _)| Reply::tool_call("read_skill_file", &asked.to_string()));
    let load = Reply::tool_call("load_skill", r#"{"id":"pdf"}"#);
    let model = ScriptedModel::new([load].into_iter().chain(reads).chain([Reply::text("Done.")]));
    let agent = Agent::builder("a", model).offer_skills(true).build().unwrap();
    // The call has no workspace, and needs none.
    let runtime = host.runtime().skills(skills).build().unwrap();
    let results = results(&runtime.invoke(Invocation::new(agent, "Go")).await.unwrap());
    assert!(results[0].as_ref().unwrap().contains(directory.to_str().unwrap()));
    for (result, (asked, expected)) in results[1..].iter().zip(cases) {
        let (Ok(text) | Err(text), Ok(part) | Err(part)) = (result, expected);
        assert!(result.is_ok() == expected.is_ok() && text.contains(part), "{asked}: {text:.200}");
    }
}
