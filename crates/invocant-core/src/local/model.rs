//! A model that runs in a scope.

use std::sync::Arc;

use super::port::Port;
use crate::BoxFuture;
use crate::error::{ModelError, ModelErrorKind};
use crate::message::Reply;
use crate::model::relay::{OwnedRequest, Relay};
use crate::model::{Model, ModelRequest};

/// The [`Model`] that [`LocalScope::model`](crate::executor::LocalScope::model) gives.
pub(super) struct LocalModel {
    pub(super) name: String,
    pub(super) port: Port<Asked, Result<Reply, ModelError>>,
    pub(super) supports_settings: bool,
}

impl Model for LocalModel {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let attempt = Attempt { request, relay: Arc::default() };
            let asked =
                Asked { request: OwnedRequest::new(&request), relay: attempt.relay.clone() };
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
pub(super) struct Asked {
    request: OwnedRequest,
    relay: Arc<Relay>,
}

impl Asked {
    pub(super) fn request(&self) -> ModelRequest<'_> {
        self.request.reporting_to(&self.relay)
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.relay.close();
    }
}
