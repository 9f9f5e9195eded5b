//! A session's stored files: their URLs, the way back from one, and serving their bytes.

use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY};
use http::{HeaderValue, Response, StatusCode};
use invocant_core::Content;
use invocant_core::message::{Document, File};
use invocant_core::store::{StoreErrorKind, StoredFile};

use crate::attachment::{self, Data};
use crate::backend::{Backend, checked};
use crate::body::Body;
use crate::error::Error;
use crate::request::Protocol;
use crate::turn::Turn;

const ID_BYTES: usize = 64;
/// The types that a browser shows or plays, and that can hold no script.
const SHOWN: [&str; 11] = [
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "audio/mpeg",
    "audio/wav",
    "audio/ogg",
    "audio/mp4",
    "audio/webm",
    "video/mp4",
    "video/webm",
];

/// Where the application has no route for files, this names one, so that a client can still post it back.
pub(crate) fn url(backend: &Backend, session: &str, id: &str) -> String {
    backend
        .file_urls
        .as_ref()
        .map_or_else(|| format!("urn:invocant:file:{id}"), |url| url(session, id))
}

/// Gives each stored file of `turn` its URL. With no route for those it gets its bytes, unless it is for
/// the stream of AG-UI, whose client limits the size of an event.
pub(crate) async fn link(
    backend: &Backend,
    session: &str,
    turn: &mut Turn,
    stream: Option<Protocol>,
) -> Result<(), Error> {
    let wants_bytes = backend.file_urls.is_none() && stream != Some(Protocol::AgUi);
    let is_loaded = |content: &Content| content.files().all(File::is_loaded);
    for content in turn.contents() {
        if wants_bytes && !is_loaded(content) {
            match backend.store().load_files(checked(session)?, content).await {
                Err(error) if error.kind() == StoreErrorKind::NotFound => {}
                loaded => loaded.map_err(|error| backend.hide(&error))?,
            }
        }
        if is_loaded(content) {
            continue;
        }
        // A document is the one kind of attachment that keeps a media type beside a URL.
        let files = attachment::File::all_of(content);
        *content = files.into_iter().fold(Content::from(content.text()), |content, file| {
            let document = match &file.data {
                Data::Stored(id) => {
                    Document::from_url(&file.media_type, &url(backend, session, id))
                }
                Data::Url(url) => Document::from_url(&file.media_type, url),
                Data::Base64(data) => Document::from_base64(&file.media_type, data),
            };
            content
                .with_document(file.name.as_deref().into_iter().fold(document, Document::with_name))
        });
    }
    Ok(())
}

/// Puts the session's own files in the place of the URLs that name them.
pub(crate) async fn resolve(
    backend: &Backend,
    session: &str,
    content: &mut Content,
) -> Result<(), Error> {
    if !attachment::urls(content).any(|url| id_in(url).is_some()) {
        return Ok(());
    }
    let (mut resolved, mut seen) = (Content::from(content.text()), Vec::new());
    for file in attachment::File::all_of(content) {
        let id = if let Data::Url(url) = &file.data { id_in(url) } else { None };
        let stored = match id {
            // A short message must not be a way to have one file loaded many times.
            Some(id) if seen.iter().any(|other| other == id) => continue,
            Some(id) => read(backend, session, id).await?.inspect(|_| seen.push(id.to_owned())),
            None => None,
        };
        resolved = match stored {
            Some(stored) => {
                resolved.with_file(File::from(stored).without_bytes(), file.name.as_deref())
            }
            None => file.add_to(resolved)?,
        };
    }
    *content = resolved;
    Ok(())
}

pub(crate) async fn serve(
    backend: &Backend,
    session: &str,
    id: &str,
) -> Result<Response<Body>, Error> {
    let file = if id_in(id) == Some(id) { read(backend, session, id).await? } else { None };
    let file = file
        .ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "not_found", "There is no such file."))?;
    let (content_type, disposition) = match SHOWN
        .into_iter()
        .find(|kind| *kind == file.media_type())
    {
        Some(kind) => (kind, "inline"),
        None if file.media_type().starts_with("text/") => ("text/plain; charset=utf-8", "inline"),
        None if file.media_type() == "application/pdf" => ("application/pdf", "attachment"),
        None => ("application/octet-stream", "attachment"),
    };
    let mut response = Body::whole(file.into_bytes()).into_response(content_type);
    for (name, value) in [
        (CONTENT_DISPOSITION, disposition),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        // The id is a hash of the bytes, so they never change.
        (CACHE_CONTROL, "private, max-age=3600, immutable"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn read(backend: &Backend, session: &str, id: &str) -> Result<Option<StoredFile>, Error> {
    match backend.store().read_file(checked(session)?, id).await {
        Err(error)
            if matches!(error.kind(), StoreErrorKind::NotFound | StoreErrorKind::Unsupported) =>
        {
            Ok(None)
        }
        file => file.map(Some).map_err(|error| backend.hide(&error)),
    }
}

/// The last segment of a URL's path, if that has the form of a file's id. A query may hold a signature.
fn id_in(url: &str) -> Option<&str> {
    let last = url.split(['?', '#']).next()?.rsplit(['/', ':']).next()?;
    (last.len() == ID_BYTES && last.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(last)
}
