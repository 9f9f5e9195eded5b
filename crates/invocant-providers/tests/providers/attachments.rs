//! Images, documents and audio reach the model, or become a line of text. None ruins a session.

use invocant_core::message::{Audio, Document};
use invocant_core::*;
use serde_json::json;

use crate::support::*;

const PDF: &[u8] = b"%PDF-1.7 and so on";
const PDF_BASE64: &str = "JVBERi0xLjcgYW5kIHNvIG9u";

fn image(width: u32, height: u32) -> Image {
    Image::from_bytes("image/png", png(width, height))
}

fn images_sent(talk: &Talk) -> usize {
    talk.sent_text().matches("iVBORw0KGgo").count()
}

/// A session in which a tool gives `content`.
fn from_tool(mut talk: Talk, content: impl Into<Content>) -> Talk {
    let content = content.into();
    let result = content.clone();
    talk.tools = vec![Tool::new("f", "Look", move |(): ()| std::future::ready(Ok(result.clone())))];
    talk.say("Go.");
    assert_eq!(talk.conversation.messages()[2].content(), &content, "the history was changed");
    talk
}

#[test]
fn the_bytes_decide_an_images_type() {
    for protocol in ALL {
        let talk = from_tool(Talk::new(protocol), Image::from_bytes("image/jpeg", png(8, 8)));
        assert!(images_sent(&talk) == 1 && !talk.sent_text().contains("jpeg"), "{protocol:?}");
    }
}

#[test]
fn a_pdf_reaches_every_protocol_from_users_and_tools_even_as_an_image() {
    let document = Document::from_bytes("application/pdf", PDF).with_name("My  report.v2.pdf");
    for protocol in ALL {
        for content in [Content::from(document.clone()), Image::from_bytes("image/png", PDF).into()]
        {
            let mut talk = from_tool(Talk::new(protocol), content.clone());
            talk.say(content);
            assert_eq!(
                (talk.sent_text().matches(PDF_BASE64).count(), talk.left_out().len()),
                (3, 0),
                "{protocol:?}"
            );
            talk.assert_only_grew(0);
        }
    }
}

#[test]
fn a_text_document_is_read_on_every_protocol() {
    let documents = [
        Document::from_text("Five days."),
        Document::from_bytes("application/json", "\"Five days.\""),
    ];
    for protocol in ALL {
        for document in documents.clone() {
            let mut talk = Talk::new(protocol);
            talk.say(document.with_name("terms"));
            assert!(
                talk.sent_text().contains("Five days.") && talk.sent_text().contains("terms"),
                "{protocol:?}"
            );
        }
    }
}

#[test]
fn audio_is_sent_where_it_is_heard_and_is_a_line_of_text_elsewhere() {
    let nova = Talk::with(Converse, "us.amazon.nova-2-omni-v1:0");
    let others = [nova, Talk::with(Chat, "gpt-audio"), Talk::with(Responses, "gpt-6.3-astra")];
    let talks = ALL.map(Talk::new).into_iter().chain(others);
    for (talk, is_heard) in talks.zip([false, false, false, true, false, true, true, true]) {
        let talk = from_tool(talk, Audio::from_bytes("audio/x-wav", b"RIFF....WAVE"));
        assert_eq!(talk.sent_text().contains("UklGRi4uLi5XQVZF"), is_heard);
        assert_eq!(
            (talk.sent_text().contains("[Audio is left out"), talk.left_out() == ["audio"]),
            (!is_heard, !is_heard)
        );
    }
}

#[test]
fn what_a_model_is_known_to_refuse_becomes_a_line_of_text_and_an_event() {
    let cases: [(_, Content, _); 7] = [
        (Talk::new(Messages), image(40, 9000).into(), "wider or taller"),
        (Talk::new(Converse), Image::from_url("https://x.invalid/a.png").into(), "does not fetch"),
        (Talk::new(Responses), Image::from_bytes("image/svg+xml", "<svg/>").into(), "its format"),
        (Talk::new(Gemini), Image::from_bytes("image/png", "").into(), "it is empty"),
        (Talk::new(Chat), Document::from_bytes("application/zip", "PK").into(), "PDF or text"),
        (Talk::with(Chat, "deepseek-chat"), image(8, 8).into(), "does not see images"),
        (
            Talk::new(Chat).changed(|model| model.dialect(|dialect| dialect.images(false))),
            image(8, 8).into(),
            "does not see images",
        ),
    ];
    for (talk, content, why) in cases {
        let mut talk = from_tool(talk, content);
        assert!(talk.sent_text().contains(why) && talk.left_out().len() == 1, "{why}");
        talk.say("More.");
        talk.assert_only_grew(0);
    }
}

#[test]
fn an_image_that_a_server_refuses_unforeseen_is_left_out_and_costs_one_request_once() {
    let refusals = [
        refusal(400, "unknown variant `image_url`, expected `text`"),
        refusal(404, "No endpoints found that support image input"),
        refusal(500, "image input is not supported - hint: you may need to provide the mmproj"),
        refusal(413, "Too big."),
    ];
    for protocol in ALL {
        for refusal in refusals.clone() {
            let mut talk = Talk::new(protocol);
            talk.say(image(8, 8));
            talk.mock.push(refusal);
            talk.say(image(9, 9));
            assert_eq!((images_sent(&talk), talk.left_out()), (1, vec!["an image"]));
            talk.say(image(10, 10));
            assert_eq!((images_sent(&talk), talk.mock.requests().len()), (2, 7));
            assert!(talk.sent_text().contains("[Image is left out: the server refused it.]"));
            talk.assert_only_grew(3);
        }
    }
}

#[test]
fn a_model_that_takes_over_and_sees_no_images_goes_on_and_the_first_still_gets_them() {
    let first = from_tool(Talk::new(Messages), image(8, 8));
    let mut second = Talk::with(Chat, "text-only").after(first.conversation.messages().to_vec());
    second.mock.push(refusal(400, "content must be a string"));
    second.say("More.");
    assert_eq!((images_sent(&second), second.mock.requests().len()), (0, 3));
    let mut first = Talk::new(Messages).after(second.conversation.messages().to_vec());
    first.say("Again.");
    assert_eq!(images_sent(&first), 1);
}

#[test]
fn a_refusal_that_was_not_about_the_image_is_still_the_calls_error() {
    let mut talk = Talk::new(Responses);
    (0..2).for_each(|_| talk.mock.push(refusal(400, "No such model.")));
    assert!(talk.fail(image(8, 8)).to_string().contains("No such model."));
    talk.say("");
    assert_eq!((images_sent(&talk), talk.mock.requests().len()), (1, 4));
}

#[test]
fn an_image_that_fails_a_response_before_any_output_is_left_out() {
    let mut talk = Talk::new(Responses);
    let error = json!({"code": "image_too_large", "message": "Too large."});
    talk.mock
        .push(Canned::ok(sse([json!({"type": "response.failed", "response": {"error": error}})])));
    talk.say(image(8, 8));
    assert_eq!(images_sent(&talk), 0);
}

#[test]
fn past_a_limit_on_all_images_the_oldest_go_in_large_steps() {
    let mut talk = Talk::new(Messages);
    talk.tools.clear();
    let sent = Vec::from_iter((0..34).map(|_| {
        talk.say(image(3000, 10));
        images_sent(&talk)
    }));
    assert_eq!((&sent[18..22], &sent[30..]), (&[19, 20, 10, 11][..], &[20, 10, 11, 12][..]));
}

#[test]
fn an_image_that_is_refused_between_two_rate_limits_is_reported_once_and_each_request_counts() {
    for protocol in ALL {
        let busy = || refusal(429, "Slow down.");
        let mut scene = Scene::new(protocol, [busy(), refusal(400, "No images."), busy()]);
        (scene.retries, scene.call) = (2, Invocation::new("a", image(8, 8)));
        let played = scene.play();
        let left_out = played.events.iter().filter(|it| matches!(it, EventKind::LeftOut { .. }));
        let went_without = played.requests.iter().map(|it| it.to_string().contains("is left out"));
        assert_eq!(Vec::from_iter(went_without), [false, false, true, true]);
        assert_eq!((left_out.count(), played.result.unwrap().metrics().llm_calls()), (1, 4));
    }
}

#[test]
fn past_five_documents_at_bedrock_the_oldest_go_and_the_new_ones_are_read() {
    let pdf =
        |number| Document::from_bytes("application/pdf", PDF).with_name(&format!("n{number}"));
    let names_sent = |talk: &Talk| {
        let text = talk.sent_text();
        Vec::from_iter((0..12).filter(|number| text.contains(&format!(r#""name":"n{number} ("#))))
    };
    let mut talk = Talk::new(Converse);
    (0..6).for_each(|number| _ = talk.say(pdf(number)));
    assert_eq!(
        (names_sent(&talk), talk.left_out()),
        (vec![4, 5], vec!["a document", "signed reasoning"])
    );
    talk.say((6..11).map(pdf).fold(Content::from("Compare."), Content::with_document));
    assert_eq!(names_sent(&talk), [6, 7, 8, 9, 10]);

    // Text counts as a document too, but loses nothing when it goes as plain text.
    let mut talk = Talk::new(Converse);
    (0..6).for_each(|number| _ = talk.say(Document::from_text(&format!("Clause {number}."))));
    assert_eq!(talk.sent_text().matches("Clause").count(), 6);
}

#[test]
fn a_stored_file_that_a_request_has_no_room_for_is_not_read_and_the_request_is_the_same() {
    let content = |number: u32| match number % 4 {
        0 => {
            Content::from(Document::from_bytes("application/pdf", [PDF, &[number as u8]].concat()))
        }
        _ => image(number, 10).into(),
    };
    let (mut in_memory, stored) = (Talk::new(Converse), Talk::new(Converse));
    in_memory.tools.clear();
    let agent = Agent::builder("a", stored.model.clone()).system_prompt(stored.prompt);
    let runtime = Runtime::builder().history(store::InMemoryStore::new());
    let runtime = runtime.agent(agent.build().unwrap()).build().unwrap();
    for number in 1..=60 {
        in_memory.say(content(number));
        let call = Invocation::new("a", content(number)).session_id("ada");
        let output = futures::executor::block_on(runtime.invoke(call)).unwrap();
        assert_eq!(stored.sent()["messages"], in_memory.sent()["messages"]);

        let files = output.conversation().messages().iter().flat_map(|it| it.content().files());
        let sent = images_sent(&stored) + stored.sent_text().matches(PDF_BASE64).count();
        assert!(sent <= 20 && files.filter(|file| file.is_loaded()).count() == sent, "{number}");
    }
}

#[test]
fn a_file_that_is_not_sent_pushes_out_no_other() {
    let padded = |start: &[u8], bytes: usize| [start, &vec![0; bytes]].concat();
    let heic = Image::from_bytes("image/heic", padded(b"\0\0\0\x18ftypheic", 3_500_000));
    let broken = Image::from_bytes("image/png", padded(&png(8, 8), 3_500_000));
    for photo in [heic, broken] {
        let mut talk = Talk::new(Messages);
        talk.tools.clear();
        talk.say(Document::from_bytes("application/pdf", padded(PDF, 12_000_000)));
        if photo.url().starts_with("data:image/png") {
            talk.mock.push(refusal(400, "Could not process image."));
        }
        talk.say((0..3).fold(Content::from("And?"), |it, _| it.with_image(photo.clone())));
        talk.say("Go on.");
        assert!(talk.sent_text().contains(PDF_BASE64) && images_sent(&talk) == 0);
    }
}
