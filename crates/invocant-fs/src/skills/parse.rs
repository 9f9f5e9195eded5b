//! From the bytes of a `SKILL.md` to a skill.

use std::path::Path;

use invocant_core::Skill;
use serde::Deserialize;
use serde_saphyr::UserMessageFormatter;

use super::problem::SkillProblem;

#[derive(Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
}

pub(super) fn parse(file: &Path, bytes: &[u8], folder_name: &str) -> Result<Skill, SkillProblem> {
    let problem = |line, cause: &str| SkillProblem::new(file, Some(line), cause);
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        problem(line, "it is not UTF-8: save it in that encoding")
    })?;
    let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
    let is_fence = |line: &&str| line.trim_end() == "---";
    let open = lines.iter().position(|line| !line.trim().is_empty()).unwrap_or(0);
    if !lines.get(open).is_some_and(is_fence) {
        let cause = "it must begin with a `---` line (ended by LF or CRLF), then `name:`, \
                     `description:` and another `---`";
        return Err(problem(open + 1, cause));
    }
    let Some(close) = (open + 1..lines.len()).find(|&index| is_fence(&lines[index])) else {
        return Err(problem(open + 1, "the front matter never ends: add a `---` line after it"));
    };

    // From the top of the file, so that the parser's line numbers are the file's.
    let yaml = Vec::from_iter((0..close).map(|index| if index > open { lines[index] } else { "" }));
    let front = from_yaml(&yaml.join("\n")).or_else(|_| from_yaml(&quote_prose(&yaml)));
    let front = front.map_err(|error| {
        let line = error.location().map_or(0, |at| at.line() as usize).clamp(open + 1, close + 1);
        let why = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        problem(line, &format!("the front matter is not valid YAML: {why}"))
    })?;
    let (name, description) = front.map_or((None, None), |front| (front.name, front.description));
    let Some(description) = filled(&description) else {
        return Err(problem(open + 1, "there is no description: add `description:` and its use"));
    };
    let body = lines[close + 1..].join("\n");
    Ok(Skill::new(filled(&name).unwrap_or(folder_name), description, body.trim()))
}

fn from_yaml(yaml: &str) -> Result<Option<FrontMatter>, Box<serde_saphyr::Error>> {
    serde_saphyr::from_str(yaml).map_err(Box::new)
}

fn filled(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

/// Quotes the values that other loaders take as text and YAML does not, such as
/// `description: Use when: the user asks` and `argument-hint: [file] [line]`. No line moves.
fn quote_prose(lines: &[&str]) -> String {
    let entries = lines.chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t']));
    let entries = entries.map(|entry| {
        let entry = entry.join("\n");
        match entry.split_once(':') {
            Some((key, value)) if !key.starts_with(['#', '-']) && is_prose(key, value) => {
                let (text, blank) = value.split_at(value.trim_end().len());
                format!("{key}: '{}'{blank}", text.trim_start_matches(' ').replace('\'', "''"))
            }
            _ => entry,
        }
    });
    Vec::from_iter(entries).join("\n")
}

fn is_prose(key: &str, value: &str) -> bool {
    // What starts on the next line is a nested mapping, except under a key that is always text.
    let is_nested = value.trim_start_matches(' ').starts_with('\n') && key != "description";
    let uncommented = value.split(" #").next().unwrap_or(value).trim();
    !is_nested
        && !key.contains('\n')
        && !uncommented.starts_with(['"', '\'', '|', '>'])
        && (uncommented.starts_with(['[', '`', '@', '*', '%'])
            || uncommented.split_whitespace().any(|word| word.ends_with(':')))
}
