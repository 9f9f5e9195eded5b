//! From the bytes of a `SKILL.md` to a skill.

use std::path::Path;

use encoding_rs::UTF_8;
use invocant_core::Skill;
use serde::Deserialize;
use serde_saphyr::UserMessageFormatter;

use super::problem::SkillProblem;

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    /// As text, since people also write it in quotes.
    disable_model_invocation: Option<String>,
}

pub(super) fn parse(file: &Path, bytes: &[u8], folder_name: &str) -> Result<Skill, SkillProblem> {
    let problem = |line, cause: &str| SkillProblem::new(file, Some(line), cause);
    let (text, encoding, is_damaged) = UTF_8.decode(bytes);
    if is_damaged {
        let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
        return Err(problem(line, &format!("it is not {}: save it as UTF-8", encoding.name())));
    }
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
    let yaml = Vec::from_iter((0..close).map(|index| match index > open {
        // Text that is copied from a web page has no-break spaces, which are no spaces to YAML.
        true => lines[index].replace('\u{a0}', " "),
        false => String::new(),
    }));
    let front = from_yaml(&yaml.join("\n")).or_else(|_| from_yaml(&quote_prose(&yaml)));
    let front = front.map_err(|error| {
        let line = error.location().map_or(0, |at| at.line() as usize).clamp(open + 1, close + 1);
        let why = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        problem(line, &format!("the front matter is not valid YAML: {why}"))
    })?;
    let FrontMatter { name, description, disable_model_invocation } = front.unwrap_or_default();
    let Some(description) = filled(&description) else {
        return Err(problem(open + 1, "there is no description: add `description:` and its use"));
    };
    let body = lines[close + 1..].join("\n");
    let skill = Skill::new(filled(&name).unwrap_or(folder_name), description, body.trim());
    match filled(&disable_model_invocation).map(str::to_lowercase).as_deref() {
        None | Some("false" | "no" | "off" | "0") => Ok(skill),
        Some("true" | "yes" | "on" | "1") => Ok(skill.not_offered()),
        Some(other) => {
            let line = lines.iter().position(|line| line.contains("disable-model-invocation"));
            let cause = format!("disable-model-invocation is {other:?}: write true or false");
            Err(problem(line.unwrap_or(open) + 1, &cause))
        }
    }
}

fn from_yaml(yaml: &str) -> Result<Option<FrontMatter>, Box<serde_saphyr::Error>> {
    serde_saphyr::from_str(yaml).map_err(Box::new)
}

fn filled(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

/// Quotes the values that other loaders take as text and YAML does not, such as
/// `description: Use when: the user asks` and `argument-hint: [file] [line]`. No line moves.
fn quote_prose(lines: &[String]) -> String {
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
