//! A model that runs in a scope.

use std::sync::Arc;

use invocant_core::model::OwnedRequest;
use invocant_core::{BoxFuture, Model, ModelError, ModelErrorKind, ModelRequest, Reply};

use crate::port::Port;
use crate::relay::Relay;

/// The [`Model`] that [`LocalScope::model`](crate::LocalScope::model) gives.
pub(crate) struct LocalModel {
    pub(crate) name: String,
    pub(crate) port: Port<Asked, Result<Reply, ModelError>>,
    pub(crate) supports_settings: bool,
}

impl Model for LocalModel {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let attempt = Attempt { request, relay: Arc::default() };
            let asked = Asked { request: request.into(), relay: attempt.relay.clone() };
            let reply = self.port.call(asked);
            attempt.relay.pass_on(&request).await;
            reply.await.unwrap_or_else(|lost| {
                let message = format!("the model {:?} was {lost}", self.name);
                Err(ModelError::new(ModelErrorKind::Other, message))
            })
        })
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn supports_settings(&self) -> bool {
        self.supports_settings
    }
}

/// The call's end of the relay.
struct Attempt<'a> {
    request: ModelRequest<'a>,
    relay: Arc<Relay>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.relay.count_the_rest(&self.request);
    }
}

/// The scope's end of the relay. It is dropped however the run ends, which closes the relay.
pub(crate) struct Asked {
    request: OwnedRequest,
    relay: Arc<Relay>,
}

impl Asked {
    pub(crate) fn request(&self) -> ModelRequest<'_> {
        self.request.as_request().with_sink(&*self.relay)
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.relay.close();
    }
}
