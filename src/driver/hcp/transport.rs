//! Requests to the service's JSON:API. The token goes to the configured host only, a request that
//! is not safe to repeat is repeated only after a 429, and no error holds a token or a signed URL.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::resource::{HcpResource, complaint};
use crate::driver::DriverError;
use crate::net::{self, NetError, Server};
use crate::secrets::mask;
use crate::task::{Lease, Secret};

const JSON_API: &str = "application/vnd.api+json";
/// Large enough for the plan of a very large task.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_PAGES: u64 = 1000;
const REQUEST_TIME: Duration = Duration::from_secs(30);
const TRANSFER_TIME: Duration = Duration::from_secs(300);
/// How often a request is repeated after a fault, and after a 429.
pub const RETRIES: u32 = 5;
const THROTTLED_RETRIES: u32 = 30;

/// A client for the service's host, and for the upload and log hosts that the service names.
pub struct HcpHost {
    /// The service's URL, with no `/` at the end.
    address: String,
    server: Server,
    elsewhere: OnceCell<reqwest::Client>,
}

/// The API, with the token and lease of one operation.
#[derive(Clone)]
pub struct HcpApi<'a> {
    pub host: &'a HcpHost,
    pub token: Secret,
    /// No write is sent after this lease has expired.
    pub lease: Lease,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct HcpError {
    /// `None` if no answer came.
    pub status: Option<StatusCode>,
    message: String,
}

struct HcpResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl HcpHost {
    pub fn new(address: String, server: Server) -> Self {
        Self { address, server, elsewhere: OnceCell::new() }
    }

    pub async fn upload(&self, url: &str, archive: &[u8]) -> Result<(), HcpError> {
        let request = self.signed(Method::PUT, url).await?;
        let request = request.header(CONTENT_TYPE, "application/octet-stream");
        let answer = send(request.body(archive.to_vec()), RETRIES).await;
        accept("upload the configuration", answer).map(drop)
    }

    pub async fn download(&self, what: &str, url: &str, retries: u32) -> Result<Vec<u8>, HcpError> {
        let answer = send(self.signed(Method::GET, url).await?, retries).await;
        Ok(accept(what, answer)?.body)
    }

    /// A request to a signed URL, which needs no token.
    async fn signed(&self, method: Method, url: &str) -> Result<RequestBuilder, HcpError> {
        let request = match url.strip_prefix(&self.address).filter(|path| path.starts_with('/')) {
            Some(path) => self.server.request(method, path),
            None => {
                let client = self.elsewhere.get_or_try_init(async || net::default_client()).await;
                client.map_err(|error| HcpError::new(None, error.to_string()))?.request(method, url)
            }
        };
        Ok(request.timeout(TRANSFER_TIME))
    }
}

/// In each method, `what` completes the error message "cannot …".
impl HcpApi<'_> {
    pub async fn get(&self, what: &str, path: &str) -> Result<HcpResource, HcpError> {
        self.call(what, Method::GET, path, None, RETRIES).await?.resource(what)
    }

    /// The service answers 404 also for what the token may not see.
    pub async fn find(&self, what: &str, path: &str) -> Result<Option<HcpResource>, HcpError> {
        match self.get(what, path).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn list(&self, what: &str, path: &str) -> Result<Vec<HcpResource>, HcpError> {
        self.list_until(what, path, |_| false).await
    }

    /// Reads page after page, until one is `enough`.
    pub async fn list_until(
        &self,
        what: &str,
        path: &str,
        enough: impl Fn(&[HcpResource]) -> bool,
    ) -> Result<Vec<HcpResource>, HcpError> {
        let (mut all, joint) = (Vec::new(), if path.contains('?') { '&' } else { '?' });
        for number in 1..=MAX_PAGES {
            let path = format!("{path}{joint}page%5Bnumber%5D={number}&page%5Bsize%5D=100");
            let mut page = self.call(what, Method::GET, &path, None, RETRIES).await?.json(what)?;
            let is_last = page["meta"]["pagination"]["next-page"].is_null();
            let items: Vec<HcpResource> = decode(what, &mut page)?;
            let is_done = is_last || enough(&items);
            all.extend(items);
            if is_done {
                return Ok(all);
            }
        }
        Err(HcpError::new(None, format!("cannot {what}: there are over {MAX_PAGES} pages")))
    }

    /// Sends the request once. After an error that `is_unsure`, the resource may exist
    /// nevertheless.
    pub async fn create(
        &self,
        what: &str,
        path: &str,
        data: Value,
    ) -> Result<HcpResource, HcpError> {
        self.call(what, Method::POST, path, Some(json!({ "data": data })), 0).await?.resource(what)
    }

    /// Sends an idempotent change, and retries it after a fault.
    pub async fn write(
        &self,
        what: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(), HcpError> {
        self.call(what, method, path, body, RETRIES).await.map(drop)
    }

    /// A document that the API redirects to. `None` if it is not ready.
    pub async fn document(&self, what: &str, path: &str) -> Result<Option<Vec<u8>>, HcpError> {
        let answer = send(self.request(Method::GET, path), RETRIES).await;
        let target = answer.as_ref().ok().filter(|it| it.status.is_redirection()).and_then(|it| {
            let location = it.headers.get(LOCATION)?.to_str().ok()?;
            Url::parse(&self.host.address).ok()?.join(location).ok()
        });
        match target {
            Some(url) => self.host.download(what, url.as_str(), RETRIES).await.map(Some),
            None => Ok(Some(accept(what, answer)?.body).filter(|body| !body.is_empty())),
        }
    }

    async fn call(
        &self,
        what: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
        retries: u32,
    ) -> Result<HcpResponse, HcpError> {
        if method != Method::GET && !self.lease.holds() {
            return Err(HcpError::new(
                None,
                format!("cannot {what}: the task's lease has run out"),
            ));
        }
        let mut request = self.request(method, path);
        if let Some(body) = body {
            request = request.body(body.to_string());
        }
        accept(what, send(request, retries).await).map_err(|mut error| {
            error.message = error.message.replace(self.token.expose(), "(token)");
            error.message.push_str(hint(error.status));
            error
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.host.server.request(method, &format!("/api/v2/{path}"));
        let request = request.header(ACCEPT, JSON_API).header(CONTENT_TYPE, JSON_API);
        request.bearer_auth(self.token.expose()).timeout(REQUEST_TIME)
    }
}

/// Text as one part of a path or a query.
pub fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Waits before a retry, for longer with each of the `faults` in a row.
pub async fn back_off(faults: u32) {
    tokio::time::sleep(Duration::from_millis(200 << faults.min(RETRIES))).await;
}

async fn send(request: RequestBuilder, retries: u32) -> Result<HcpResponse, NetError> {
    let (mut faults, mut throttled) = (0, 0);
    loop {
        // Only a request that could not be built cannot be cloned. Sending it gives the reason.
        let Some(copy) = request.try_clone() else { return send_once(request).await };
        match send_once(copy).await {
            Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => {
                if throttled == THROTTLED_RETRIES {
                    return Ok(answer);
                }
                throttled += 1;
                let jitter = Duration::from_millis(fastrand::u64(20..300));
                tokio::time::sleep(answer.asked_wait() + jitter).await;
            }
            Ok(answer) if !answer.status.is_server_error() => return Ok(answer),
            result if faults == retries => return result,
            _ => {
                back_off(faults).await;
                faults += 1;
            }
        }
    }
}

async fn send_once(request: RequestBuilder) -> Result<HcpResponse, NetError> {
    let response = request.send().await?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(HcpResponse { status, headers, body: net::read_body(response, MAX_ANSWER_BYTES).await? })
}

fn accept(what: &str, answer: Result<HcpResponse, NetError>) -> Result<HcpResponse, HcpError> {
    match answer {
        Ok(answer) if answer.status.is_success() => Ok(answer),
        Ok(HcpResponse { status, body, .. }) => {
            let message = format!("cannot {what}: HCP Terraform answered {status}");
            Err(HcpError::new(Some(status), message + &complaint(&body)))
        }
        Err(error) => Err(HcpError::new(
            None,
            format!("cannot {what}: no answer from HCP Terraform: {error}"),
        )),
    }
}

fn hint(status: Option<StatusCode>) -> &'static str {
    match status.map(|status| status.as_u16()) {
        Some(401) => ". The token was refused: check the driver's `token`, or TFC_TOKEN",
        Some(403 | 404) => {
            ". Check `organization`, and that the token is a user's or a team's with the \
             permission \"Manage Workspaces\""
        }
        _ => "",
    }
}

/// The error for a reply that cannot be parsed. It does not quote the body, which may hold secrets.
fn unreadable(what: &str) -> HcpError {
    HcpError::new(None, format!("cannot {what}: the answer is not the API's; check `hostname`"))
}

fn decode<T: serde::de::DeserializeOwned>(what: &str, body: &mut Value) -> Result<T, HcpError> {
    let data = body.get_mut("data").map(Value::take);
    data.and_then(|data| serde_json::from_value(data).ok()).ok_or_else(|| unreadable(what))
}

impl HcpResponse {
    fn json(&self, what: &str) -> Result<Value, HcpError> {
        serde_json::from_slice(&self.body).map_err(|_| unreadable(what))
    }

    fn resource(&self, what: &str) -> Result<HcpResource, HcpError> {
        decode(what, &mut self.json(what)?)
    }

    fn asked_wait(&self) -> Duration {
        let asked = ["x-ratelimit-reset", "retry-after"].iter().find_map(|name| {
            Duration::try_from_secs_f64(self.headers.get(*name)?.to_str().ok()?.parse().ok()?).ok()
        });
        asked.unwrap_or(Duration::from_secs(1)).min(Duration::from_secs(60))
    }
}

impl HcpError {
    fn new(status: Option<StatusCode>, message: String) -> Self {
        Self { status, message }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    /// Whether the request may have taken effect.
    pub fn is_unsure(&self) -> bool {
        self.status.is_none_or(|status| status.is_server_error())
    }
}

impl From<HcpError> for DriverError {
    fn from(error: HcpError) -> Self {
        Self::Service(mask(&error.message).into_owned())
    }
}
