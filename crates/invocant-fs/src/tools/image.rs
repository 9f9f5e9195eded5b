//! Image files, which `read_file` shows as images.

use std::io::Read;

use imagesize::ImageType;
use invocant_core::{Content, Image};

use crate::workspace::Fault;

// An image that a provider refuses would fail every later request of its conversation. These are
// the strictest limits among them: 5 MiB once in base64, and 8,000 pixels to a side.
const MAX_BYTES: u64 = (5 << 20) / 4 * 3;
const MAX_SIDE: usize = 8000;

/// The type that the first bytes of a file show. Its name may say anything.
pub(super) fn media_type(start: &[u8]) -> Option<&'static str> {
    // A text can begin with `GIF8` too, but an image soon has a byte that no text has.
    if !start.contains(&0) {
        return None;
    }
    match imagesize::image_type(start).ok()? {
        ImageType::Png => Some("image/png"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Gif => Some("image/gif"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

pub(super) fn read(file: impl Read, media_type: &str) -> Result<Content, Fault> {
    let refused = |why: String| Err(Fault::Refused(why));
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return refused(format!("it is an image of more than {MAX_BYTES} bytes, the limit."));
    }
    let size = imagesize::blob_size(&bytes).ok().map(|size| (size.width, size.height));
    match size {
        Some((width @ 1..=MAX_SIDE, height @ 1..=MAX_SIDE)) => {
            let about = format!("[{media_type}, {width}x{height}]");
            Ok(Content::from(about).with_image(Image::from_bytes(media_type, bytes)))
        }
        Some((width @ 1.., height @ 1..)) => refused(format!(
            "it is an image of {width}x{height}. The limit is {MAX_SIDE} to a side."
        )),
        _ => refused("it is binary, and looks like a damaged image.".to_owned()),
    }
}
