//! The regular expressions of `pattern` and `patternProperties`.
//!
//! An engine for them is large, so it is behind a feature. The few that schemars writes for
//! ordinary types are matched by hand, so that those types work in every build.

use super::number::is_digits;

/// What schemars writes for a map's integer keys, a decimal number and a semantic version.
const UNSIGNED: &str = r"^\d+$";
const SIGNED: &str = r"^-?\d+$";
const DECIMAL: &str = r"^-?\d+(\.\d+)?([eE]\d+)?$";
const VERSION: &str = r"^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-((?:0|[1-9]\d*|\d*[a-zA-Z-][0-9a-zA-Z-]*)(?:\.(?:0|[1-9]\d*|\d*[a-zA-Z-][0-9a-zA-Z-]*))*))?(?:\+([0-9a-zA-Z-]+(?:\.[0-9a-zA-Z-]+)*))?$";

/// Only a pattern with a lookaround or a backreference backtracks.
#[cfg(feature = "jsonschema")]
const MAX_BACKTRACKS: usize = 1_000_000;

pub(super) enum Pattern {
    ByHand(fn(&str) -> bool),
    #[cfg(feature = "jsonschema")]
    Compiled(Box<fancy_regex::Regex>),
}

impl Pattern {
    pub(super) fn new(source: &str) -> Result<Self, String> {
        match source {
            UNSIGNED => Ok(Self::ByHand(is_digits)),
            SIGNED => Ok(Self::ByHand(is_signed)),
            DECIMAL => Ok(Self::ByHand(is_decimal)),
            VERSION => Ok(Self::ByHand(is_version)),
            _ => Self::compile(source),
        }
    }

    #[cfg(feature = "jsonschema")]
    fn compile(source: &str) -> Result<Self, String> {
        // JSON Schema has JavaScript's dialect, where `\d` and `\w` match only ASCII.
        let regex = jsonschema_regex::to_rust_regex(source).ok().and_then(|translated| {
            fancy_regex::RegexBuilder::new(&translated).backtrack_limit(MAX_BACKTRACKS).build().ok()
        });
        regex.map(|regex| Self::Compiled(Box::new(regex))).ok_or_else(|| {
            format!("its schema's pattern `{source:.100}` is not a valid regular expression")
        })
    }

    #[cfg(not(feature = "jsonschema"))]
    fn compile(source: &str) -> Result<Self, String> {
        Err(format!(
            "its schema has the pattern `{source:.100}`: turn on Invocant's feature `jsonschema`, \
             which checks patterns"
        ))
    }

    /// `None` if it takes too long to tell.
    pub(super) fn matches(&self, text: &str) -> Option<bool> {
        match self {
            Self::ByHand(matches) => Some(matches(text)),
            #[cfg(feature = "jsonschema")]
            Self::Compiled(regex) => regex.is_match(text).ok(),
        }
    }
}

fn is_signed(text: &str) -> bool {
    is_digits(text.strip_prefix('-').unwrap_or(text))
}

fn is_decimal(text: &str) -> bool {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    is_signed(whole) && is_digits(fraction) && is_digits(exponent)
}

fn is_version(text: &str) -> bool {
    let is_number = |part: &str| is_digits(part) && (part == "0" || !part.starts_with('0'));
    let is_word = |part: &str| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let (text, build) = text.split_once('+').unwrap_or((text, "0"));
    let (numbers, preview) = text.split_once('-').unwrap_or((text, "0"));
    numbers.split('.').count() == 3
        && numbers.split('.').all(is_number)
        && preview.split('.').all(|part| is_number(part) || is_word(part) && !is_digits(part))
        && build.split('.').all(is_word)
}
