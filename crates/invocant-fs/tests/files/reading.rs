use futures::executor::block_on;
use invocant_core::{Agent, Image, Invocation};
use serde_json::json;

use crate::support::{Host, Site, model, results, turn};

on_each_executor!(
    following_the_notes_reads_every_byte_once,
    a_range_gives_those_lines_and_one_past_the_end_says_so,
    what_is_not_plain_utf8_is_named_for_what_it_is,
    a_file_too_large_to_edit_can_still_be_read,
    an_image_is_known_by_its_bytes_and_shown_if_providers_take_it,
);

async fn following_the_notes_reads_every_byte_once(host: Host) {
    let site = Site::new(host);
    let lines: String = (0..20_000).map(|n| format!("line {n}\r\n")).collect();
    let page = "x".repeat(64 * 1024);
    for text in [
        lines.clone(),
        format!("short\n{}\n{lines}end", "語🦀".repeat(40_000)),
        format!("{page}\n{}\n{page}", &page[1..]),
    ] {
        site.put("a", format!("\u{feff}{text}"));
        let (mut whole, mut next) = (String::new(), Some(json!({"path": "a"})));
        while let Some(arguments) = next.take() {
            let result = site.call("read_file", arguments).await.unwrap();
            let (part, note) = result.split_once("\n[").unwrap_or((&result, ""));
            assert!(part.len() <= page.len());
            whole += part;
            if let Some((_, range)) = note.trim_end_matches(']').split_once("read on with ") {
                for (name, value) in range.split(", ").map(|pair| pair.split_once('=').unwrap()) {
                    next.get_or_insert(json!({"path": "a"}))[name] = value.parse().unwrap();
                }
            }
        }
        assert!(whole == text, "{} bytes were read of {}", whole.len(), text.len());
    }
}

async fn a_range_gives_those_lines_and_one_past_the_end_says_so(host: Host) {
    let site = Site::new(host);
    site.put("a", "one\ntwo\nthree\nfour\n");
    let range = site.call("read_file", json!({"path": "a", "start_line": 2, "max_lines": 2})).await;
    let note = "[lines 2-3 of a file of 19 bytes: read on with start_line=4]";
    assert_eq!(range.unwrap(), format!("two\nthree\n\n{note}"));
    for line in [5, u64::MAX] {
        site.refuses("read_file", json!({"path": "a", "start_line": line}), "ends at line 4").await;
    }
    for bytes in [4, u64::MAX] {
        site.refuses("read_file", json!({"path": "a", "skip_bytes": bytes}), "not that long").await;
    }
    site.refuses("read_file", json!({"path": "a", "offset": 2}), "start_line").await;
}

async fn what_is_not_plain_utf8_is_named_for_what_it_is(host: Host) {
    let site = Site::new(host);
    site.put("empty", "");
    site.put("latin", b"caf\xe9");
    site.put("image", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    assert_eq!(
        site.call("read_file", json!({"path": "empty"})).await.unwrap(),
        "[the file is empty]"
    );
    let latin = site.call("read_file", json!({"path": "latin"})).await.unwrap();
    assert_eq!(
        latin,
        "café\n[bytes that are not UTF-8 show as Windows-1252 (Latin-1), and a change keeps them]"
    );
    site.refuses("read_file", json!({"path": "image"}), "binary").await;
}

async fn a_file_too_large_to_edit_can_still_be_read(host: Host) {
    let site = Site::new(host);
    site.put("log", "x".repeat(33 << 20) + "\nlast");
    assert_eq!(
        site.call("read_file", json!({"path": "log", "start_line": 2})).await.unwrap(),
        "last"
    );
    let edit = json!({"path": "log", "old_text": "last", "new_text": ""});
    site.refuses("edit_file", edit, "32 MiB").await;
}

async fn an_image_is_known_by_its_bytes_and_shown_if_providers_take_it(host: Host) {
    let site = Site::new(host);
    let png = |width: u32, size: usize| {
        let start = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
        let mut bytes = [&start[..], &width.to_be_bytes(), &2_u32.to_be_bytes()].concat();
        bytes.resize(size, 0);
        bytes
    };
    let jpeg = b"\xff\xd8\xff\xc0\0\x11\x08\0\x02\0\x03\x03\x01\x22\0\x02\x11\x01\x03\x11\x01";
    for (bytes, media_type) in [
        (png(3, 3_932_160), "image/png"),
        (jpeg.to_vec(), "image/jpeg"),
        (b"GIF89a\x03\0\x02\0\0\0\0;".to_vec(), "image/gif"),
        (b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x02\0\0\x01\0\0".to_vec(), "image/webp"),
    ] {
        site.put("a.txt", &bytes);
        let output = site.runtime.invoke(turn(&[("read_file", json!({"path": "a.txt"}))])).await;
        let shown = output.unwrap().conversation().messages()[2].content().clone();
        assert_eq!(shown.text(), format!("[{media_type}, 3x2]"));
        assert_eq!(shown.images(), [Image::from_bytes(media_type, bytes)]);
    }
    for (bytes, why) in
        [(png(3, 3_932_161), "3932160 bytes"), (png(8001, 99), "8001x2"), (png(0, 99), "damaged")]
    {
        site.put("a.png", bytes);
        site.refuses("read_file", json!({"path": "a.png"}), why).await;
    }
    site.put("a.gif", "GIF89a is a format.");
    assert_eq!(
        site.call("read_file", json!({"path": "a.gif"})).await.unwrap(),
        "GIF89a is a format."
    );
}

#[test]
fn a_page_fits_the_agents_limit_on_a_result() {
    let site = Site::new(Host::Bare);
    let read = |limit| {
        let agent = Agent::builder("clerk", model(&[("read_file", json!({"path": "a"}))]));
        let agent = agent.tools(invocant_fs::tools()).max_tool_result_bytes(limit).build().unwrap();
        results(&block_on(site.runtime.invoke(Invocation::new(agent, "Go"))).unwrap()).remove(0)
    };
    for (text, next) in
        [("123456789\n".repeat(900), "start_line=75]"), ("語".repeat(900), "skip_bytes=744]")]
    {
        site.put("a", &text);
        let page = read(1000).unwrap();
        assert!(page.len() <= 1000 && page.ends_with(next), "{page}");
        assert!(text.starts_with(page.split_once("\n[").unwrap().0), "{page}");
        assert!(read(90).unwrap_err().contains("max_tool_result_bytes is 90"));
        assert!(read(0).is_err());
    }
}
