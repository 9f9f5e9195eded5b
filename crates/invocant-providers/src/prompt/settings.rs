//! The [`ModelSettings`] that a model takes. Each of the others is reported.

use invocant_core::model::{ModelSettings, ReasoningEffort};
use invocant_core::{ModelError, ModelErrorKind};
use serde_json::{Value, json};

use super::tools::{Choice, Tools};
use super::{LeftOut, Target};
use crate::dialect::{Allowed, Control, EffortField, Reasoning};
use crate::reply::{Feature, Features};
use crate::wire::Result;
use crate::wire::write::Object;

const NO_SUCH_SETTING: &str = "the model has no such setting";
const REFUSED: &str = "the server refused it";

#[derive(Default)]
pub(crate) struct Settings<'a> {
    pub(crate) temperature: Option<f64>,
    pub(crate) top_p: Option<f64>,
    pub(crate) max_output_tokens: Option<u32>,
    pub(crate) stop_sequences: Option<&'a [String]>,
    pub(crate) effort: Option<ReasoningEffort>,
    pub(crate) parallel_tool_calls: Option<bool>,
    pub(crate) user: Option<&'a str>,
    pub(crate) cache_key: Option<&'a str>,
    /// Those of a request's features that are settings.
    pub(crate) features: Features,
    /// The tokens of an answer where a limit is needed and none is known.
    default_max_tokens: u32,
}

impl<'a> Settings<'a> {
    pub(super) fn new(
        target: &Target,
        asked: &'a ModelSettings,
        tools: &Tools<'_>,
        lacks: Features,
        left_out: &mut LeftOut,
    ) -> Result<Self> {
        let rules = &target.dialect.settings;
        let users_limit = asked.max_output_tokens().or(target.max_output_tokens);
        let is_cramped = lacks.has(Feature::OutputLimit) || lacks.has(Feature::RoomForOutput);
        let needs_lowest = is_cramped && rules.reserves_output;
        let max_output_tokens = match (users_limit, rules.max_output_tokens) {
            (Some(limit), Some(most)) if !target.dialect.is_guessed => Some(limit.min(most)),
            (limit, most) => limit.or(most.filter(|_| !is_cramped)),
        };
        let effort = effort(target, asked.reasoning(), tools, left_out)?;
        let effort =
            keep(left_out, "reasoning", effort, lacks.has(Feature::Effort).then_some(REFUSED));
        let effort = within_limit(target, effort, users_limit, left_out);
        let is_reasoning = match target.body_field("thinking")["type"].as_str() {
            Some(kind) => kind != "disabled",
            None => effort.map_or(target.dialect.reasoning.is_default, |effort| {
                effort != ReasoningEffort::Off
            }),
        };
        check_choice(target, tools.choice, is_reasoning)?;

        let no_sampling = match rules.sampling {
            _ if lacks.has(Feature::Sampling) => Some(REFUSED),
            Allowed::Never => Some("the model refuses it"),
            Allowed::WithoutReasoning if is_reasoning => {
                Some("the model refuses it while it reasons")
            }
            _ => None,
        };
        let is_second = rules.refuses_top_p_with_temperature && asked.temperature().is_some();
        let no_top_p =
            no_sampling.or(is_second.then_some("the model refuses it beside a temperature"));
        let stops = Some(asked.stop_sequences()).filter(|stops| !stops.is_empty());
        let no_stops = match rules.max_stop_sequences {
            _ if lacks.has(Feature::StopSequences) => Some(REFUSED),
            Some(0) => Some(NO_SUCH_SETTING),
            Some(most) if asked.stop_sequences().len() > most => {
                Some("there are more than the model takes")
            }
            _ => None,
        };
        // Several calls in a reply are the default everywhere, and mean nothing without tools.
        let parallel = asked.parallel_tool_calls().filter(|&allowed| {
            !tools.own.is_empty()
                && tools.choice != Choice::None
                && (rules.has_parallel_switch || !allowed)
        });
        let unless = |is_known: bool| (!is_known).then_some(NO_SUCH_SETTING);
        let is_our_limit = users_limit.is_none() && !is_cramped;
        let wants_summary = target.dialect.reasoning.hides_summary
            && target.dialect.reasoning.control == Control::Effort
            && is_reasoning
            && effort.is_some()
            && asked.reasoning() != Some(ReasoningEffort::Off);
        let is_sampled = no_sampling.is_none() && asked.temperature().or(asked.top_p()).is_some();
        let features = Features::default()
            .with_if(
                is_our_limit && (max_output_tokens.is_some() || rules.reserves_output),
                Feature::OutputLimit,
            )
            .with_if(is_our_limit && rules.reserves_output, Feature::RoomForOutput)
            .with_if(wants_summary && !lacks.has(Feature::Summary), Feature::Summary)
            .with_if(effort.is_some(), Feature::Effort)
            .with_if(is_sampled, Feature::Sampling)
            .with_if(stops.is_some() && no_stops.is_none(), Feature::StopSequences);
        Ok(Self {
            features,
            default_max_tokens: if needs_lowest { LOWEST_MAX_TOKENS } else { DEFAULT_MAX_TOKENS },
            temperature: keep(left_out, "temperature", asked.temperature(), no_sampling),
            top_p: keep(left_out, "top_p", asked.top_p(), no_top_p),
            max_output_tokens,
            stop_sequences: keep(left_out, "stop_sequences", stops, no_stops),
            effort,
            parallel_tool_calls: keep(
                left_out,
                "parallel_tool_calls",
                parallel,
                unless(rules.has_parallel_switch),
            ),
            user: keep(left_out, "user", asked.user(), unless(rules.user_field.is_some())),
            cache_key: keep(left_out, "cache_key", asked.cache_key(), unless(rules.has_cache_key)),
        })
    }

    /// The model's least word for at least the effort, or else its highest.
    pub(crate) fn effort_word(&self, rules: &Reasoning) -> Option<&'static str> {
        let is_enough: &[&str] = match self.effort? {
            ReasoningEffort::Off => return Some("none"),
            ReasoningEffort::Low => &["minimal", "low", "medium", "high"],
            ReasoningEffort::Medium => &["medium", "high"],
            ReasoningEffort::High => &["high"],
            _ => &[],
        };
        rules.efforts.iter().find(|word| is_enough.contains(word)).or(rules.efforts.last()).copied()
    }

    /// The effort as Responses takes it, if there is one.
    pub(crate) fn reasoning(&self, rules: &Reasoning) -> Option<Object> {
        let summary = self.features.has(Feature::Summary).then_some("auto");
        Object::new()
            .with("effort", self.effort_word(rules))
            .with("summary", summary)
            .unless_empty()
    }

    /// The effort as Claude takes it: a `thinking` object, and a word to go beside it.
    pub(crate) fn thinking(&self, rules: &Reasoning) -> (Option<Value>, Option<&'static str>) {
        match (self.effort, rules.control) {
            (None, _) => (None, None),
            (Some(ReasoningEffort::Off), _) => {
                (rules.off_switch.map(|kind| json!({"type": kind})), None)
            }
            (_, Control::Budget) => {
                (Some(json!({"type": "enabled", "budget_tokens": self.budget()})), None)
            }
            _ if self.features.has(Feature::Summary) => (
                Some(json!({"type": "adaptive", "display": "summarized"})),
                self.effort_word(rules),
            ),
            _ => (Some(json!({"type": "adaptive"})), self.effort_word(rules)),
        }
    }

    /// The limit on a reply's tokens where one is needed, with room for the reasoning that was asked for.
    pub(crate) fn max_tokens_or_default(&self) -> u32 {
        self.max_output_tokens.unwrap_or(self.default_max_tokens + self.budget().unwrap_or(0))
    }

    /// The effort as a number of tokens, which leaves half of a limited reply for the answer.
    pub(crate) fn budget(&self) -> Option<u32> {
        let wanted = match self.effort? {
            ReasoningEffort::Off => return Some(0),
            ReasoningEffort::Low => 2048,
            ReasoningEffort::Medium => 8192,
            ReasoningEffort::High => 16_384,
            _ => 24_576,
        };
        Some(self.max_output_tokens.map_or(wanted, |limit| wanted.min(limit / 2).max(MIN_BUDGET)))
    }
}

/// Anthropic refuses a smaller budget, and one that is not under the limit on the reply.
const MIN_BUDGET: u32 = 1024;
/// For a model whose own limit is not known.
const DEFAULT_MAX_TOKENS: u32 = 8192;
const LOWEST_MAX_TOKENS: u32 = 4096;

fn keep<T>(
    left_out: &mut LeftOut,
    name: &'static str,
    value: Option<T>,
    why_not: Option<&'static str>,
) -> Option<T> {
    if let (Some(_), Some(why)) = (&value, why_not) {
        left_out.add(name, why);
        return None;
    }
    value
}

fn effort(
    target: &Target,
    asked: Option<ReasoningEffort>,
    tools: &Tools<'_>,
    left_out: &mut LeftOut,
) -> Result<Option<ReasoningEffort>> {
    use ReasoningEffort::{Low, Off};

    let rules = &target.dialect.reasoning;
    let would_reason = rules.is_always_on || asked.map_or(rules.is_default, |effort| effort != Off);
    let is_users = !target.body_field("reasoning_effort").is_null();
    if target.dialect.tools.needs_reasoning_off
        && !tools.own.is_empty()
        && would_reason
        && !is_users
    {
        let why =
            "on Chat Completions it cannot reason in a request with tools: use OpenAiResponses";
        if rules.is_always_on {
            return Err(refusal(format!("{} always reasons, and {why}", target.model)));
        }
        left_out.add("reasoning", why);
        return Ok(Some(Off));
    }
    Ok(match asked {
        Some(Off) if rules.control == Control::None => None,
        Some(_) if rules.control == Control::None => {
            keep(left_out, "reasoning", asked, Some("the model does not reason"))
        }
        Some(Off) if !rules.is_always_on => asked,
        Some(_) if rules.efforts.is_empty() && rules.control == Control::Effort => {
            keep(left_out, "reasoning", asked, Some("the model chooses its own effort"))
        }
        Some(_) if target.dialect.tools.refuses_effort && !tools.own.is_empty() => {
            let why =
                "on Chat Completions the model takes no effort beside tools: use OpenAiResponses";
            keep(left_out, "reasoning", asked, Some(why))
        }
        Some(Off) => {
            left_out.add("reasoning", "the model cannot turn it off, and gets its lowest effort");
            Some(Low)
        }
        _ => asked,
    })
}

/// The effort that the model takes beside the user's limit on a reply, which is never given up.
fn within_limit(
    target: &Target,
    effort: Option<ReasoningEffort>,
    limit: Option<u32>,
    left_out: &mut LeftOut,
) -> Option<ReasoningEffort> {
    let rules = &target.dialect.reasoning;
    match (effort?, limit) {
        (ReasoningEffort::Off, _) | (_, None) => effort,
        (_, Some(..=MIN_BUDGET)) if rules.control == Control::Budget => {
            let why = "the model needs a max_output_tokens of more than 1,024 for it";
            keep(left_out, "reasoning", effort, Some(why))
        }
        (asked, _) if asked >= ReasoningEffort::High && rules.at_bedrock == EffortField::Nova => {
            let why =
                "the model refuses a high effort beside max_output_tokens, and gets a medium one";
            left_out.add("reasoning", why);
            Some(ReasoningEffort::Medium)
        }
        _ => effort,
    }
}

fn check_choice(target: &Target, choice: Choice<'_>, is_reasoning: bool) -> Result {
    // Whatever the dialect says, Anthropic's thinking with a budget rules out a forced call.
    let has_budget = target.body_field("thinking")["type"] == "enabled";
    let way_out = match target.dialect.tools.forced_choice {
        _ if matches!(choice, Choice::Auto | Choice::None) => return Ok(()),
        Allowed::Never => "",
        Allowed::WithoutReasoning if is_reasoning => ", or turn reasoning off",
        _ if has_budget => ", or turn thinking off",
        _ => return Ok(()),
    };
    Err(refusal(format!(
        "{} refuses a tool_choice that forces a call: use ToolChoice::Auto and ask for the tool in \
         the prompt{way_out}",
        target.model
    )))
}

fn refusal(message: String) -> ModelError {
    ModelError::new(ModelErrorKind::InvalidRequest, message)
}
