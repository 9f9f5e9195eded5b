use futures::executor::block_on;
use invocant_core::{Agent, Invocation, Reply, Skill};
use invocant_fs::{LoadedSkills, load_skills};
use invocant_testing::ScriptedModel;
use tempfile::TempDir;

use crate::support::{Host, put, utf16};

on_each_executor!(
    a_file_loads_like_the_clean_one_however_it_was_saved,
    a_description_that_other_loaders_take_as_text_loads,
    a_bad_file_is_reported_by_name_and_line_and_the_others_load,
    skills_are_found_below_the_folder_but_not_inside_a_skill,
    the_body_is_the_overlay_and_allowed_tools_hides_nothing,
);

const CLEAN: &str =
    "---\nname: review\ndescription: Review code with care\n---\n\nOne.\n\n---\nTwo.\n";

async fn load(files: &[(&str, &[u8])]) -> LoadedSkills {
    let top = TempDir::new().unwrap();
    for (folder, contents) in files {
        put(&top.path().join(folder).join("SKILL.md"), contents);
    }
    load_skills(top.path()).await.unwrap()
}

fn ids(loaded: &LoadedSkills) -> Vec<&str> {
    loaded.skills().iter().map(Skill::id).collect()
}

async fn a_file_loads_like_the_clean_one_however_it_was_saved(_: Host) {
    let described = |yaml| CLEAN.replace(" Review code with care", yaml);
    for text in [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("\n\n{CLEAN}\n\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replacen("---\n", "--- \n", 2),
        CLEAN.replace("name: review\n", ""),
        described(" >\n  Review code\n  with care"),
        described(" Review code\n  with care"),
        described("\u{a0}Review code with\u{a0}care"),
        described(" \"Review code with care\" # a comment"),
        described(" Review code with care\nmodel: x\nmetadata:\n  version: 1.0\n  tags: [a, b]"),
        described(" Review code with care # see: this\nargument-hint: [file] [line]\nx:\n  y: z"),
    ] {
        let loaded = load(&[("review", text.as_bytes())]).await;
        let clean = Skill::new("review", "Review code with care", "One.\n\n---\nTwo.");
        assert_eq!(loaded.skills(), [clean], "{text:?}: {:?}", loaded.problems());
    }
}

async fn a_description_that_other_loaders_take_as_text_loads(_: Host) {
    for (yaml, description) in [
        ("Use when: the user asks", "Use when: the user asks"),
        ("Use when: it's \"late\"\n  or when: asked\n", "Use when: it's \"late\" or when: asked"),
        ("\n  Use when: asked", "Use when: asked"),
        ("Use for these:", "Use for these:"),
        ("`git` helper", "`git` helper"),
        ("[Beta] Reviews", "[Beta] Reviews"),
        ("2048", "2048"),
    ] {
        let text = format!("---\r\ndescription: {yaml}\r\nname: ask\r\n---\r\n");
        let loaded = load(&[("folder", text.as_bytes())]).await;
        assert_eq!(
            loaded.skills(),
            [Skill::new("ask", description, "")],
            "{:?}",
            loaded.problems()
        );
    }
}

async fn a_bad_file_is_reported_by_name_and_line_and_the_others_load(_: Host) {
    let large = CLEAN.to_owned() + &"x".repeat((1 << 20) + 1 - CLEAN.len());
    let cases: [(&[u8], _, _); 9] = [
        (b"", Some(1), "must begin with"),
        (b"\n# Title\n", Some(2), "must begin with"),
        (b"---\nname: a\n", Some(1), "never ends"),
        (b"---\n---\n", Some(1), "no description"),
        (b"---\nname: a\ndescription: \" \"\n---\n", Some(1), "no description"),
        (b"\n---\ndescription: a: b\nname: \"a\" b\n---\n", Some(4), "not valid YAML"),
        (b"---\nname: a\ndescription: caf\xe9\n---\n", Some(3), "not UTF-8"),
        (large.as_bytes(), None, "over 1 MiB"),
        (CLEAN.as_bytes(), None, "already has the name \"review\""),
    ];
    let last = CLEAN.replace("review", "last");
    for (bad, line, why) in cases {
        let fits = &large.as_bytes()[..1 << 20];
        let loaded = load(&[("a", fits), ("bad", bad), ("c", last.as_bytes())]).await;
        assert_eq!(ids(&loaded), ["review", "last"]);
        let [problem] = loaded.problems() else { panic!("{:?}", loaded.problems()) };
        assert!(problem.path().ends_with("bad/SKILL.md"));
        assert_eq!(problem.line(), line, "{problem}");
        let text = problem.to_string();
        assert!(text.contains("SKILL.md:") && text.contains(why), "{text}");
    }
}

async fn skills_are_found_below_the_folder_but_not_inside_a_skill(_: Host) {
    let top = TempDir::new().unwrap();
    for folder in ["b", "b/examples/no", "group/a", "node_modules/no"] {
        put(&top.path().join(folder).join("SKILL.md"), "---\ndescription: d\n---");
    }
    put(&top.path().join("README.md"), "");
    assert_eq!(ids(&load_skills(top.path()).await.unwrap()), ["b", "a"]);
    assert_eq!(ids(&load_skills(top.path().join("b")).await.unwrap()), ["b"]);
    let missing = load_skills(top.path().join("typo")).await.unwrap_err();
    assert!(missing.kind() == std::io::ErrorKind::NotFound && missing.to_string().contains("typo"));

    #[cfg(unix)]
    {
        let group = top.path().join("group");
        for (link, target) in [("linked", "../b"), ("loop", "."), ("dangling", "gone")] {
            std::os::unix::fs::symlink(target, group.join(link)).unwrap();
        }
        std::fs::create_dir(group.join("pipe")).unwrap();
        crate::support::make_pipe(&group.join("pipe/SKILL.md"));
        let loaded = load_skills(&group).await.unwrap();
        assert_eq!(ids(&loaded), ["a", "linked"]);
        let problems = Vec::from_iter(loaded.problems().iter().map(|problem| problem.path()));
        assert_eq!(problems, [group.join("dangling"), group.join("pipe/SKILL.md")]);
    }
}

async fn the_body_is_the_overlay_and_allowed_tools_hides_nothing(host: Host) {
    let text =
        "---\nname: git\ndescription: d\nallowed-tools: Bash(git:*) Read\n---\nUse {{ git }}.";
    let skills = load(&[("git", text.as_bytes())]).await.into_skills();
    let model = ScriptedModel::new([Reply::text("Done.")]).recording();
    let agent = Agent::builder("a", model.clone()).system_prompt("Help.").list_tools(false);
    let call = Invocation::new(agent.tools(invocant_fs::tools()).build().unwrap(), "Go");
    host.runtime().skills(skills).build().unwrap().invoke(call.skills(["git"])).await.unwrap();
    let request = &model.requests()[0];
    assert_eq!(request.system_prompt(), "Help.\n\nUse {{ git }}.");
    assert_eq!(request.tools(), ["read_file", "write_file", "edit_file", "list_files"]);
}

#[test]
fn a_skill_in_utf16_loads() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let loaded = block_on(load(&[("a", &utf16(&CLEAN.replace('\n', "\r\n"), order))]));
        assert_eq!(loaded.skills(), block_on(load(&[("a", CLEAN.as_bytes())])).skills());
    }
}

#[test]
fn a_skill_can_keep_itself_from_the_model_and_a_slip_does_not_offer_it() {
    let (offered, hidden) = (Some(true), Some(false));
    for (value, expected) in [
        ("true", hidden),
        ("\"True\"", hidden),
        ("yes", hidden),
        ("false", offered),
        ("", offered),
        ("ture", None),
    ] {
        let text = format!("---\ndescription: d\ndisable-model-invocation: {value}\n---\n");
        let loaded = block_on(load(&[("a", text.as_bytes())]));
        assert_eq!(loaded.skills().first().map(Skill::is_offered), expected, "{value}");
        assert!(loaded.problems().iter().all(|problem| problem.line() == Some(3)));
    }
}
