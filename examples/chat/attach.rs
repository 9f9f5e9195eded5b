//! Files that go with the first message.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use infer::MatcherType;
use invocant::message::{Audio, Document};
use invocant::{Content, Image};
use invocant_examples::Error;

/// No provider takes a larger request.
const MAX_BYTES: u64 = 100 << 20;

/// Adds the file to `content`, as whatever its bytes say that it is.
pub fn attach(content: Content, path: &Path) -> Result<Content, Error> {
    let failed = |why: &str| format!("cannot attach {}: {why}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| failed(&error.to_string()))?;
    if bytes.is_empty() || bytes.len() as u64 > MAX_BYTES {
        return Err(failed("it must have from 1 byte to 100 MiB").into());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let document = |media_type| Document::from_bytes(media_type, &bytes).with_name(&name);
    let plain = document("text/plain");
    let is_text = plain.text().is_some_and(|text| !text.contains('\0'));
    Ok(match infer::get(&bytes).map(|kind| (kind.matcher_type(), kind.mime_type())) {
        Some((_, pdf @ "application/pdf")) => content.with_document(document(pdf)),
        _ if is_text => content.with_document(plain),
        Some((MatcherType::Image, kind)) => content.with_image(Image::from_bytes(kind, &bytes)),
        // Providers know `audio/wav` and `audio/flac` by these names.
        Some((MatcherType::Audio, kind)) => {
            content.with_audio(Audio::from_bytes(&kind.replace("/x-", "/"), &bytes))
        }
        _ => {
            return Err(
                failed("it is not a PDF, an image, audio or text in UTF-8 or UTF-16").into()
            );
        }
    })
}
