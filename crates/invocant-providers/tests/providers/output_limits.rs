//! Claude writes as much as it can, unless the user says otherwise.

use crate::support::*;

fn limit(talk: &Talk) -> Option<u64> {
    let sent = talk.sent();
    sent["max_tokens"].as_u64().or(sent["inferenceConfig"]["maxTokens"].as_u64())
}

#[test]
fn claude_gets_its_whole_output_limit_and_never_more() {
    let cases = [
        (Messages, CLAUDE, 128_000),
        (Messages, "claude-haiku-4-5", 64_000),
        (Messages, "claude-opus-4-1", 32_000),
        (Converse, "global.anthropic.claude-opus-5-5", 128_000),
        (Converse, "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", 64_000),
        (
            Converse,
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-8",
            128_000,
        ),
    ];
    for (protocol, name, most) in cases {
        for (asked, sent) in [(None, most), (Some(500), 500), (Some(900_000), most)] {
            let mut talk = Talk::with(protocol, name);
            talk.model =
                asked.into_iter().fold(talk.model, |it, asked| it.max_output_tokens(asked));
            talk.say("Go.");
            assert_eq!(limit(&talk), Some(sent), "{name}");
        }
    }
}

#[test]
fn an_early_claude_gets_a_shorter_reply_before_its_conversation_counts_as_too_long() {
    let complaint = "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000";
    let mut talk = Talk::with(Messages, "claude-sonnet-4-20250514");
    talk.mock.push(refusal(400, complaint));
    talk.say("Go.");
    assert_eq!((limit(&talk), talk.mock.requests().len()), (Some(4096), 3));
    talk.say("Again.");
    assert_eq!(limit(&talk), Some(64_000));
}

#[test]
fn a_limit_that_a_gateway_refuses_is_lowered_unless_it_is_the_users_own() {
    let complaint = || refusal(400, "max_tokens: 128000 > 16000, which is the maximum allowed");
    let mut talk = Talk::new(Messages).at(URL);
    talk.mock.push(complaint());
    talk.say("Go.");
    talk.say("Again.");
    assert_eq!((limit(&talk), talk.mock.requests().len()), (Some(8192), 5));

    let mut talk = Talk::new(Messages).changed(|model| model.max_output_tokens(128_000));
    talk.mock.push(complaint());
    assert!(talk.fail("Go.").to_string().contains("max_tokens"));
}

#[test]
fn the_default_limit_never_makes_a_gateway_cut_the_conversation_or_ask_for_credit() {
    let complaints = [
        refusal(
            400,
            "This endpoint's maximum context length is 200000 tokens. However, you requested about 210000 tokens (82000 of text input, 128000 in the output).",
        ),
        refusal(402, "This request requires more credits, or fewer max_tokens."),
    ];
    for complaint in complaints {
        let mut talk = Talk::new(Messages).at(URL);
        talk.mock.push(complaint);
        talk.say("Go.");
        assert_eq!(limit(&talk), Some(8192));
    }
}

#[test]
fn a_model_tells_its_window_and_its_output_limit_only_where_they_are_known() {
    let figures = |model: &dyn invocant_core::Model| {
        let limits = model.limits();
        [limits.context_window(), limits.max_input_tokens(), limits.max_output_tokens()]
            .map(|tokens| tokens.unwrap_or(0))
    };
    for (protocol, name, expected) in [
        (Responses, "gpt-5-mini", [400_000, 272_000, 128_000]),
        (Responses, "gpt-6.2-sol", [1_050_000, 922_000, 128_000]),
        (Chat, "anthropic/claude-sonnet-4.6", [1_000_000, 1_000_000, 128_000]),
        (Converse, "eu.anthropic.claude-haiku-4-5-20251001-v1:0", [200_000, 200_000, 64_000]),
        (Messages, "claude-opus-4-1", [200_000, 200_000, 32_000]),
        (Gemini, "gemini-2.5-flash-image", [0, 0, 0]),
        (Responses, "gpt-5.9", [0, 0, 0]),
        (Chat, "deepseek-v4-pro", [0, 0, 0]),
        (Converse, "arn:aws:bedrock:us-east-1:1:application-inference-profile/x", [0, 0, 0]),
    ] {
        assert_eq!(figures(&Talk::with(protocol, name).model), expected, "{name}");
    }
    let local = Talk::with(Chat, "gpt-5").model.max_output_tokens(500);
    assert_eq!(figures(&local.dialect(|it| it.context_window(900_000))), [900_000, 900_000, 500]);
}
