//! Google's Application Default Credentials, through Google's own library.

use std::env;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_compat::Compat;
use bytes::Bytes;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, HeaderValue, Request};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};

use crate::endpoint::{Signer, lookup_error};
use crate::wire::Result;

const ADVICE: &str = "Google's default credentials gave no token, so check \
                      GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`";

/// They are looked for at the first request. The library then keeps a token fresh by itself.
#[derive(Default)]
pub(crate) struct DefaultCredentials(Mutex<Option<Credentials>>);

impl Signer for DefaultCredentials {
    fn sign<'a>(
        &'a self,
        request: &'a mut Request<Bytes>,
        _: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Vec<HeaderValue>>> {
        // The library needs tokio, and gets a thread for that under another executor.
        Box::pin(Compat::new(async move {
            // A header that the user has set for a gateway stays.
            if request.headers().contains_key(AUTHORIZATION) {
                return Ok(Vec::new());
            }
            let headers = self.headers().await?;
            let token = headers.get(AUTHORIZATION).cloned();
            request.headers_mut().extend(headers);
            Ok(Vec::from_iter(token))
        }))
    }
}

impl DefaultCredentials {
    /// The token, and the project that its quota is charged to.
    async fn headers(&self) -> Result<HeaderMap> {
        match self.credentials()?.headers(Extensions::new()).await {
            Ok(CacheableResource::New { data, .. }) => Ok(data),
            // This answers only a request that names what it has already.
            Ok(CacheableResource::NotModified) => Ok(HeaderMap::new()),
            Err(error) => {
                // The library would give the same error again, also after a new login.
                *self.kept() = None;
                let is_transient = error.is_transient();
                let kind = if is_transient {
                    ModelErrorKind::Network
                } else {
                    ModelErrorKind::Authentication
                };
                Err(lookup_error(kind, ADVICE, &error))
            }
        }
    }

    fn credentials(&self) -> Result<Credentials> {
        let mut kept = self.kept();
        match &*kept {
            Some(credentials) => Ok(credentials.clone()),
            None => Ok(kept.insert(find()?).clone()),
        }
    }

    fn kept(&self) -> MutexGuard<'_, Option<Credentials>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find() -> Result<Credentials> {
    // Google's other libraries have this switch for the metadata service, and this one lacks it.
    let is_service_off =
        env::var("NO_GCE_CHECK").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    if is_service_off && !has_file() {
        let why = format!("{ADVICE}: there is no such file, and NO_GCE_CHECK is set");
        return Err(ModelError::new(ModelErrorKind::Authentication, why));
    }
    // The library takes the process's default, and panics with none. An earlier choice stays.
    #[allow(deprecated, reason = "the other provider is aws-lc, which needs CMake")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    Builder::default()
        .build()
        .map_err(|error| lookup_error(ModelErrorKind::Authentication, ADVICE, &error))
}

/// Whether the library will read a file, and so not ask the metadata service.
fn has_file() -> bool {
    let folder = match cfg!(windows) {
        true => env::var_os("APPDATA").map(PathBuf::from),
        false => env::var_os("HOME").map(|home| PathBuf::from(home).join(".config")),
    };
    env::var_os("GOOGLE_APPLICATION_CREDENTIALS").is_some()
        || folder.is_some_and(|folder| {
            folder.join("gcloud/application_default_credentials.json").is_file()
        })
}
