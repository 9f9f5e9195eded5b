use futures::executor::block_on;
use invocant_fs::load_instructions;

use crate::support::{Host, Site, put, utf16};

fn load(site: &Site, directory: &str) -> String {
    block_on(load_instructions(site.inside.join(directory))).unwrap()
}

#[test]
fn the_files_come_from_the_repositorys_top_down_and_those_below_are_named() {
    let site = Site::new(Host::Bare);
    put(&site.inside.with_file_name("AGENTS.md"), "above");
    site.put(".git/HEAD", "");
    site.put(".gitignore", "node_modules");
    site.put("AGENTS.md", utf16("Top é\r\nrules\r\n", u16::to_le_bytes));
    site.put("a/AGENTS.md", "replaced");
    site.put("a/AGENTS.override.md", "Middle");
    site.put("a/b/AGENTS.override.md", "\n");
    site.put("a/b/AGENTS.md", "Near");
    for path in ["a/b/c/AGENTS.md", "a/b/node_modules/x/AGENTS.md", "beside/AGENTS.md"] {
        site.put(path, "elsewhere");
    }
    let expected = "<file path=\"../../AGENTS.md\">\nTop é\nrules\n</file>\n\n\
                    <file path=\"../AGENTS.override.md\">\nMiddle\n</file>\n\n\
                    <file path=\"AGENTS.md\">\nNear\n</file>\n\n\
                    Before you work in the directory of one of these, read it: \"c/AGENTS.md\"";
    assert_eq!(load(&site, "a/b").split_once("\n\n").unwrap().1, expected);
}

#[test]
fn outside_a_repository_only_the_directory_itself_counts() {
    let site = Site::new(Host::Bare);
    site.put("AGENTS.md", "Top");
    site.put("a/code", "");
    assert_eq!(load(&site, "a"), "");
    assert!(load(&site, "").contains("Top"));
    let missing = block_on(load_instructions(site.inside.join("typo"))).unwrap_err();
    assert!(missing.to_string().contains("typo"));
}

#[test]
fn the_nearest_file_is_whole_and_a_cut_is_marked() {
    let site = Site::new(Host::Bare);
    site.put(".git/HEAD", "");
    site.put("AGENTS.md", "語".repeat(100_000));
    site.put("a/AGENTS.md", "Near.");
    let text = load(&site, "a");
    assert!(text.len() < 66_000 && text.contains("語\n[the rest") && text.contains("Near."));
}

#[test]
#[cfg(unix)]
fn a_link_is_followed_only_inside_the_repository() {
    let site = Site::new(Host::Bare);
    site.put(".git/HEAD", "");
    site.put("RULES.md", "Shared");
    site.put("a/code", "");
    std::os::unix::fs::symlink("RULES.md", site.inside.join("AGENTS.md")).unwrap();
    let secret = site.outside.join("secret.txt");
    std::os::unix::fs::symlink(secret, site.inside.join("a/AGENTS.md")).unwrap();
    let text = load(&site, "a");
    assert!(text.contains("Shared") && text.contains("leads outside") && !text.contains("secret"));
}
