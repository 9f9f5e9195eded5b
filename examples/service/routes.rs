//! The page, and who is calling.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use invocant::Runtime;
use invocant::store::HistoryStore;

use crate::tenants::{Tenant, Tenants};

const MAX_BODY_BYTES: usize = 256 << 10;
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
                      style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

pub struct App {
    pub runtime: Runtime,
    pub store: Arc<dyn HistoryStore>,
    pub tenants: Tenants,
}

pub fn router(app: Arc<App>, api: Router<Arc<App>>) -> Router {
    let page = ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(include_str!("page.html")));
    let script = |text: &'static str| ([(header::CONTENT_TYPE, "text/javascript")], text);
    Router::new()
        .route("/", get(page))
        .route("/page.js", get(script(include_str!("page.js"))))
        .route("/list.js", get(script(include_str!("list.js"))))
        .route("/thread.js", get(script(include_str!("thread.js"))))
        .route("/server.js", get(script(include_str!("server.js"))))
        .merge(api)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(app)
}

/// The tenant whose bearer token the request has.
pub struct Caller(pub Arc<Tenant>);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let tenant = (parts.headers.get(header::AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .and_then(|(_, token)| app.tenants.find(token.trim()));
        tenant.map(Self).ok_or_else(|| {
            let why = "send a tenant's token as Authorization: Bearer TOKEN";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
        })
    }
}
