use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, fs, io};

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::{Request, Response};
use invocant_core::{ModelError, ModelErrorKind};
use serde_json::Value;

use super::exchange::{Asked, Exchange, VERSION};
use super::secrets::Secrets;

/// Answers requests from a [`Recorder`](crate::Recorder)'s file, with no network and no key.
/// `invocant::testing::ReplayTransport` is this as a transport. Clones share what is left.
///
/// A request gets the first unused answer that was given to the same body, so concurrent calls may
/// come in any order, and a changed prompt or tool fails the test.
#[derive(Clone)]
pub struct Replay {
    path: Arc<PathBuf>,
    unused: Arc<Mutex<Vec<Recorded>>>,
}

struct Recorded {
    asked: Asked,
    response: Response<Bytes>,
    is_cut_off: bool,
}

impl Replay {
    /// Reads the whole recording at `path`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or a line is not an exchange. The error names the line.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let failed = |kind, why: &dyn fmt::Display| {
            io::Error::new(kind, format!("cannot replay {}: {why}", path.display()))
        };
        let text = fs::read_to_string(&path).map_err(|error| failed(error.kind(), &error))?;
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let unused = lines.map(|(number, line)| {
            read(line).map_err(|why| {
                failed(io::ErrorKind::InvalidData, &format_args!("line {number}: {why}"))
            })
        });
        let unused = Arc::new(Mutex::new(unused.collect::<io::Result<_>>()?));
        Ok(Self { path: path.into(), unused })
    }

    /// The recorded answer to `request`.
    ///
    /// # Errors
    ///
    /// If none is left. The error says where the request differs from the next recorded one.
    pub fn answer(
        &self,
        request: &Request<Bytes>,
    ) -> Result<Response<impl Stream<Item = Result<Bytes, ModelError>> + Send + use<>>, ModelError>
    {
        let asked = Asked::of(request, &Secrets::of(request));
        let mut unused = self.lock();
        let Some(index) = unused.iter().position(|recorded| recorded.asked == asked) else {
            let why = match unused.first().map(|next| &next.asked) {
                None => "all are used".to_owned(),
                Some(next) if next.endpoint != asked.endpoint => {
                    format!("the next is for the endpoint {:?}", next.endpoint)
                }
                Some(next) => {
                    let place = difference(&next.request, &asked.request);
                    format!("the next differs at {place:?}")
                }
            };
            let path = self.path.display();
            let message = format!("{path} has no answer to this request ({why}): record it again");
            // A fallback would hide that the recording is out of date, and may reach a real server.
            return Err(ModelError::new(ModelErrorKind::Other, message).without_fallback());
        };
        let Recorded { response, is_cut_off, .. } = unused.remove(index);
        let message = "the connection broke here when this was recorded";
        let end = is_cut_off.then(|| Err(ModelError::new(ModelErrorKind::CutOff, message)));
        Ok(response.map(|body| stream::iter([Ok(body)].into_iter().chain(end))))
    }

    /// How many recorded exchanges have not been asked for.
    pub fn unused(&self) -> usize {
        self.lock().len()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Recorded>> {
        self.unused.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read(line: &str) -> Result<Recorded, Box<dyn Error>> {
    let line: Value = serde_json::from_str(line)?;
    if let Some(version) = line["version"].as_u64().filter(|&version| version > VERSION.into()) {
        return Err(format!("it has format version {version}: upgrade Invocant").into());
    }
    let Exchange { asked, status, headers, body, is_cut_off, .. } = serde_json::from_value(line)?;
    let response = Response::builder().status(status);
    let response = headers.iter().fold(response, |all, (name, value)| all.header(name, value));
    Ok(Recorded { asked, response: response.body(body.bytes()?)?, is_cut_off })
}

/// The JSON pointer of the first place at which two unequal values differ.
fn difference(left: &Value, right: &Value) -> String {
    let inside = match (left, right) {
        (Value::Object(ours), Value::Object(theirs)) => {
            let name =
                ours.keys().chain(theirs.keys()).find(|&name| ours.get(name) != theirs.get(name));
            name.map(|name| (name.clone(), &left[name], &right[name]))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            let index =
                (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at));
            index.map(|index| (index.to_string(), &left[index], &right[index]))
        }
        _ => None,
    };
    inside
        .map(|(step, left, right)| format!("/{step}{}", difference(left, right)))
        .unwrap_or_default()
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("path", &self.path).field("unused", &self.unused()).finish()
    }
}
