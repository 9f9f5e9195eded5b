//! Every tool reads a file in its encoding, and a change keeps the bytes that it does not touch.

use futures::executor::block_on;
use invocant_core::message::Document;
use serde_json::json;

use crate::support::{Host, Site, Talk, utf16};

/// One text as editors save it, with the same text after `lait` has become `thé`.
fn forms() -> [(Vec<u8>, Vec<u8>); 6] {
    let (old, new) = ("café €\r\nau lait\r\n", "café €\r\nau thé\r\n");
    [
        (old.into(), new.into()),
        (format!("\u{feff}{old}").into(), format!("\u{feff}{new}").into()),
        (utf16(old, u16::to_le_bytes), utf16(new, u16::to_le_bytes)),
        (utf16(old, u16::to_be_bytes), utf16(new, u16::to_be_bytes)),
        (b"caf\xe9 \x80\r\nau lait\r\n".into(), b"caf\xe9 \x80\r\nau th\xe9\r\n".into()),
        (
            b"caf\xe9 \xe2\x82\xac\r\nau lait\r\n".into(),
            b"caf\xe9 \xe2\x82\xac\r\nau th\xc3\xa9\r\n".into(),
        ),
    ]
}

#[test]
fn a_file_is_searched_edited_and_written_back_in_its_own_form() {
    let site = Site::new(Host::Bare);
    let bytes = || std::fs::read(site.inside.join("a")).unwrap();
    for (old, new) in forms() {
        let mut talk = Talk::new(&site);
        site.put("a", &old);
        assert_eq!(
            block_on(site.call("grep", json!({"pattern": "^café €$"}))).unwrap(),
            "a:1:café €\n"
        );
        let edit = json!({"path": "a", "old_text": "é €\nau lait", "new_text": "é €\nau thé"});
        block_on(talk.call("edit_file", edit)).unwrap();
        assert_eq!(bytes(), new);

        site.put("a", &old);
        let text = block_on(talk.call("read_file", json!({"path": "a"}))).unwrap();
        assert_eq!(text.split("\n[").next(), Some("café €\r\nau lait\r\n"));
        block_on(talk.call("write_file", json!({"path": "a", "content": "café €\nau thé\n"})))
            .unwrap();
        assert_eq!(bytes(), new);

        let convert = json!({"path": "a", "content": "語\n", "as_given": true});
        block_on(talk.call("write_file", convert)).unwrap();
        assert_eq!(site.get("a"), "語\n");
    }
}

#[test]
fn every_byte_outlasts_an_edit_in_its_line() {
    let site = Site::new(Host::Bare);
    let odd = [&Vec::from_iter(0x80..=0xff)[..], "é語".as_bytes(), b"\xe8\xaa"].concat();
    let with = |word: &str| [&odd[..], word.as_bytes(), &odd, b"\n", &odd].concat();
    site.put("a", with("old"));
    block_on(site.call("edit_file", json!({"path": "a", "old_text": "old", "new_text": "newer"})))
        .unwrap();
    assert_eq!(std::fs::read(site.inside.join("a")).unwrap(), with("newer"));
}

#[test]
fn a_change_that_the_encoding_cannot_hold_is_refused() {
    let site = Site::new(Host::Bare);
    let edit = json!({"path": "a", "old_text": "c", "new_text": "語"});
    site.put("a", b"caf\xe9");
    block_on(site.refuses("edit_file", edit.clone(), "has no '語'"));
    site.put("a", b"\xff\xfec\0\0\xd8");
    block_on(site.refuses("edit_file", edit, "damaged UTF-16"));
}

#[test]
fn no_character_is_damaged_where_a_long_file_is_read_in_pieces() {
    let site = Site::new(Host::Bare);
    let text = "a🦀語é\n".repeat(20_000);
    for bytes in [text.clone().into_bytes(), utf16(&text, u16::to_le_bytes)] {
        site.put("a", bytes);
        let damaged = block_on(site.call("grep", json!({"pattern": r"[^a🦀語é]"})));
        assert_eq!(damaged.unwrap(), "[no matches]");
        let last = block_on(site.call("read_file", json!({"path": "a", "start_line": 20_000})));
        assert_eq!(last.unwrap(), "a🦀語é\n");
    }
}

#[test]
fn an_attachment_in_utf16_is_text() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        for media_type in ["text/csv", "application/json"] {
            assert_eq!(Document::from_bytes(media_type, utf16("é🦀", order)).text(), Some("é🦀"));
        }
        assert_eq!(Document::from_bytes("application/zip", utf16("é", order)).text(), None);
    }
    assert_eq!(Document::from_bytes("text/plain", b"\xff\xfe\0\0a\0\0\0").text(), None);
}

#[test]
fn a_file_with_both_line_endings_keeps_each_when_it_is_written_back() {
    let site = Site::new(Host::Bare);
    site.put("a", "one\r\ntwo\nthree\r\nfour\r\n");
    block_on(site.replace("a", "one\ntwo\n3\nfour\n"));
    assert_eq!(site.get("a"), "one\r\ntwo\n3\r\nfour\r\n");
}
