//! The routes over HTTP.

pub(crate) mod request;
mod response;

use crate::budget::Charge;
use crate::refusal::{Reason, Refusal, Result, refusal};
use crate::service::Service;
use crate::transport::access;
use crate::transport::connection::Handler;
use crate::transport::upload::{self, SMALL_REQUEST, Upload};
use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use response::json;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;
use tower_service::Service as _;

/// The length of the JSON, where binary tensors follow it.
const HEADER_LENGTH: &str = "inference-header-content-length";
const LIVE: &str = "/v2/health/live";
const READY: &str = "/v2/health/ready";

type Shared = State<Arc<Service>>;

/// The model that a route names. Either part is empty if the route has none.
struct Named {
    name: String,
    version: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path =
            RawPathParams::from_request_parts(parts, state).await.map_err(|why| refusal!(BadRequest, "{why}"))?;
        let part = |wanted| path.iter().find(|(key, _)| *key == wanted).map_or("", |(_, value)| value).to_owned();
        Ok(Self { name: part("name"), version: part("version") })
    }
}

pub(crate) fn handler(service: Arc<Service>) -> Handler {
    let router = routes().with_state(service.clone());
    Box::new(move |request| {
        let (service, mut router) = (service.clone(), router.clone());
        Box::pin(async move {
            let (auth, headers) = (&service.settings.auth, request.headers());
            let is_probe = matches!(request.uri().path(), LIVE | READY);
            let response =
                match access::check_origin(auth, headers).and_then(|()| access::check_token(auth, headers, is_probe)) {
                    Ok(()) => router.call(request).await.into_response(),
                    Err(refusal) => refusal.into_response(),
                };
            response.extensions().get::<Reason>().inspect(|reason| service.count_error(**reason));
            response
        })
    })
}

fn routes() -> Router<Arc<Service>> {
    let mut router = Router::new()
        .route("/v2", get(|State(service): Shared| async move { json(&service.metadata()) }))
        .route(LIVE, get(|| async { json(&json!({"live": true})) }))
        .route(READY, get(ready))
        .route("/v2/models/stats", get(statistics))
        .route("/v2/repository/index", post(index))
        .route("/v2/repository/models/{name}/load", post(load))
        .route("/v2/repository/models/{name}/unload", post(unload))
        .route("/metrics", get(metrics));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        router = router
            .route(model, get(model_metadata))
            .route(&format!("{model}/ready"), get(model_ready))
            .route(&format!("{model}/config"), get(model_config))
            .route(&format!("{model}/stats"), get(statistics))
            .route(&format!("{model}/infer"), post(infer));
    }
    router
        .fallback(|uri: Uri| async move { refusal!(NoRoute, "this server has no route {}", uri.path()) })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            refusal!(BadMethod, "{} does not take {method}", uri.path())
        })
}

async fn read_body(headers: &HeaderMap, body: Body, limit: usize, charge: &mut Charge) -> Result<Bytes> {
    let bytes = Upload::new(body).read_all(limit, charge).await?;
    upload::inflate(bytes, headers.get(CONTENT_ENCODING), limit, charge)
}

/// The JSON of a route that takes no tensors. The body may be empty.
async fn read_options<T: Default + DeserializeOwned>(service: &Service, request: Request) -> Result<T> {
    let (parts, body) = request.into_parts();
    let bytes = read_body(&parts.headers, body, SMALL_REQUEST, &mut service.budget.charge()).await?;
    if bytes.trim_ascii().is_empty() { Ok(T::default()) } else { request::from_json(&bytes) }
}

fn readiness(is_ready: bool, body: serde_json::Value) -> Response {
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, json(&body)).into_response()
}

async fn ready(State(service): Shared) -> Response {
    let is_ready = service.is_ready();
    readiness(is_ready, json!({"ready": is_ready}))
}

async fn model_ready(State(service): Shared, Named { name, version }: Named) -> Result<Response> {
    service.repository.find(&name)?;
    let is_ready = service.is_model_ready(&name, &version);
    Ok(readiness(is_ready, json!({"name": name, "ready": is_ready})))
}

async fn model_metadata(State(service): Shared, Named { name, version }: Named) -> Result<Response> {
    Ok(json(&service.model_metadata(&name, &version).await?))
}

async fn model_config(State(service): Shared, Named { name, version }: Named) -> Result<Response> {
    Ok(json(&service.model_config(&name, &version).await?))
}

async fn statistics(State(service): Shared, Named { name, version }: Named) -> Result<Response> {
    Ok(json(&service.statistics(&name, &version).await?))
}

async fn metrics(State(service): Shared) -> Response {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], service.metrics()).into_response()
}

async fn infer(State(service): Shared, Named { name, version }: Named, request: Request) -> Result<Response> {
    let entry = service.repository.find(&name)?;
    entry.check_room()?;
    let ((parts, body), mut charge) = (request.into_parts(), service.budget.charge());
    let bytes = read_body(&parts.headers, body, service.settings.max_request_bytes, &mut charge).await?;
    let call = request::parse(bytes, parts.headers.get(HEADER_LENGTH).map(|length| length.as_bytes()))?;
    Ok(response::answer(service.infer(&entry, &version, call, charge).await?))
}

#[derive(Default, Deserialize)]
struct IndexOptions {
    ready: Option<bool>,
}

async fn index(State(service): Shared, request: Request) -> Result<Response> {
    let IndexOptions { ready } = read_options(&service, request).await?;
    Ok(json(&service.index(ready.unwrap_or(false))))
}

#[derive(Default, Deserialize)]
struct LoadOptions {
    parameters: Option<BTreeMap<String, IgnoredAny>>,
}

async fn load(State(service): Shared, Named { name, .. }: Named, request: Request) -> Result<Response> {
    let LoadOptions { parameters } = read_options(&service, request).await?;
    service.load(&name, parameters.unwrap_or_default().keys().next().map(String::as_str)).await?;
    Ok(json(&json!({"name": name, "load": true})))
}

async fn unload(State(service): Shared, Named { name, .. }: Named, request: Request) -> Result<Response> {
    let LoadOptions { .. } = read_options(&service, request).await?;
    service.repository.unload(&name).await?;
    Ok(json(&json!({"name": name, "unload": true})))
}
