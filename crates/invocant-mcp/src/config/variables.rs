//! `${NAME}` in a setting's text.

use std::collections::BTreeMap;
use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path};

#[derive(Clone, Default)]
pub(super) struct Variables {
    given: BTreeMap<String, String>,
}

impl Variables {
    pub(super) fn set(&mut self, name: String, value: String) {
        self.given.insert(name, value);
    }

    /// A value is put in as it is, and not searched for further variables.
    pub(super) fn expand(&self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let (inside, after) = after.split_once('}').ok_or("a `${` has no `}`")?;
            if inside.contains("${") {
                return Err("a variable inside another is not supported".to_owned());
            }
            let value = match inside.split_once(":-") {
                // As in a shell, the default also stands in for an empty value.
                Some((name, default)) => {
                    self.get(name).filter(|it| !it.is_empty()).unwrap_or_else(|| default.to_owned())
                }
                None => self.get(inside).ok_or_else(|| {
                    format!(
                        "the variable {inside:?} is not set: set it, or add a default after `:-`"
                    )
                })?,
            };
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn get(&self, name: &str) -> Option<String> {
        let name = name.strip_prefix("env:").unwrap_or(name);
        self.given.get(name).cloned().or_else(|| match name {
            "workspaceFolder" => env::current_dir().ok()?.into_os_string().into_string().ok(),
            "workspaceFolderBasename" => {
                Some(Path::new(&self.get("workspaceFolder")?).file_name()?.to_str()?.to_owned())
            }
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.to_owned()),
            "userHome" => env::home_dir()?.into_os_string().into_string().ok(),
            _ => env::var(name).ok(),
        })
    }
}
