//! The two requests that tfsync makes of an API server: list and watch. Every wait has a limit, and
//! a list is given whole or not at all.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::credentials::{KubeClient, explain};
use super::objects::Object;
use crate::catalog::publisher::ReadFailure;
use crate::config::KubernetesConfig;

/// How long the server may take to begin an answer, or to go on with a list.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A quiet watch looks like a cut one, so the server is asked to end each after this long.
/// Permissions are checked only as a watch begins, so this also shows their loss.
const WATCH: Duration = Duration::from_secs(8);
const WATCH_GRACE: Duration = Duration::from_secs(4);
const LOAD_LIMIT: Duration = Duration::from_secs(30);
/// Keeps an outage from running a credential plugin for every retry of every watch.
const RELOAD_AFTER: Duration = Duration::from_secs(3);
const PAGE: usize = 250;
/// Large enough for a page of the largest objects that etcd takes.
const MAX_BODY: usize = 512 << 20;

pub struct KubeApi {
    settings: KubernetesConfig,
    loaded: Mutex<Option<LoadedClient>>,
    /// The server that the first credentials were for.
    server: OnceLock<String>,
}

struct LoadedClient {
    client: Result<Arc<KubeClient>, ReadFailure>,
    at: Instant,
    has_failed: bool,
}

/// A part of a collection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ListScope {
    /// `None` is the whole cluster.
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

pub enum WatchEvent<T> {
    Put(T),
    Deleted(T),
    /// Only the version has moved.
    Bookmark,
    /// The server no longer has the changes since the version.
    Expired,
}

/// One watch request.
pub struct Events {
    /// `None` if the version had expired before it began.
    response: Option<Response>,
    buffer: Vec<u8>,
    deadline: Instant,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Position,
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Line<T> {
    r#type: String,
    object: T,
}

/// The fields that any object of a watch may have, including one that reports an error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    metadata: Position,
    code: u16,
    message: String,
}

impl KubeApi {
    pub fn new(settings: KubernetesConfig) -> Self {
        Self { settings, loaded: Mutex::default(), server: OnceLock::new() }
    }

    /// A consistent read, with the version to watch from.
    pub async fn list<T: Object>(
        &self,
        scope: &ListScope,
    ) -> Result<(Vec<T>, String), ReadFailure> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let target = scope.target::<T>(&format!("limit={PAGE}&continue={}", encode(&next)))?;
            let response = accepted::<T>(self.get(&target).await?).await?;
            let page: Page<T> = parse(&body(response).await?)?;
            items.extend(page.items);
            let Position { resource_version, r#continue } = page.metadata;
            if resource_version.is_empty() {
                return Err(ReadFailure::Catalog("the API server's list has no version".into()));
            }
            if r#continue.is_empty() {
                if let (Some(namespace), true) = (&scope.namespace, items.is_empty()) {
                    self.must_exist(namespace).await?;
                }
                return Ok((items, resource_version));
            }
            next = r#continue;
        }
    }

    pub async fn watch<T: Object>(
        &self,
        scope: &ListScope,
        version: &str,
    ) -> Result<Events, ReadFailure> {
        let (seconds, version) = (WATCH.as_secs(), encode(version));
        let target = scope.target::<T>(&format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}"
        ))?;
        let response = match self.get(&target).await? {
            gone if gone.status() == 410 => None,
            response => Some(accepted::<T>(response).await?),
        };
        Ok(Events { response, buffer: Vec::new(), deadline: Instant::now() + WATCH + WATCH_GRACE })
    }

    /// Has the credentials read again and the connections replaced: either may be the cause.
    pub async fn start_afresh(&self) {
        if let Some(loaded) = &mut *self.loaded.lock().await {
            loaded.has_failed = true;
        }
    }

    async fn get(&self, target: &str) -> Result<Response, ReadFailure> {
        let client = self.client().await?;
        let response = timeout(RESPONSE_TIMEOUT, client.get(target)).await;
        response.unwrap_or_else(|_| Err(format!("no answer within {RESPONSE_TIMEOUT:?}"))).map_err(
            |why| {
                ReadFailure::Catalog(format!(
                    "cannot ask the API server at {}: {why}",
                    client.server
                ))
            },
        )
    }

    async fn client(&self) -> Result<Arc<KubeClient>, ReadFailure> {
        let mut loaded = self.loaded.lock().await;
        if let Some(it) = &*loaded
            && !(it.has_failed && it.at.elapsed() > RELOAD_AFTER)
        {
            return it.client.clone();
        }
        let settings = self.settings.clone();
        let client =
            match timeout(LOAD_LIMIT, spawn_blocking(move || KubeClient::load(&settings))).await {
                Ok(Ok(client)) => client.and_then(|client| self.same_server(client)),
                Ok(Err(_)) => Err("cannot load the credentials".to_owned()),
                Err(_) => Err(format!("the credential plugin gave nothing within {LOAD_LIMIT:?}")),
            };
        let client = client.map_err(ReadFailure::Catalog);
        *loaded =
            Some(LoadedClient { client: client.clone(), at: Instant::now(), has_failed: false });
        client
    }

    /// After a `kubectl config use-context`, another cluster's answer must not pass for this one's.
    fn same_server(&self, client: KubeClient) -> Result<Arc<KubeClient>, String> {
        let first = self.server.get_or_init(|| client.server.clone());
        if *first == client.server {
            return Ok(Arc::new(client));
        }
        Err(format!(
            "the kubeconfig now leads to {} in place of {first}; change it back or set `context`, \
             or restart tfsync to follow it",
            client.server
        ))
    }

    /// Kubernetes lists a namespace that does not exist as empty.
    async fn must_exist(&self, namespace: &str) -> Result<(), ReadFailure> {
        let response = self.get(&format!("/api/v1/namespaces/{namespace}")).await?;
        existence(namespace, response.status().as_u16())
    }
}

impl ListScope {
    fn target<T: Object>(&self, parameters: &str) -> Result<String, ReadFailure> {
        let within = match &self.namespace {
            None => String::new(),
            Some(name) if is_name(name) && !name.contains('.') => format!("namespaces/{name}/"),
            Some(name) => {
                return Err(ReadFailure::Query(format!("{name:?} cannot be a namespace's name")));
            }
        };
        let mut target = format!("/{}/{within}{}?{parameters}", T::API, T::RESOURCE);
        for (name, selector) in [("labelSelector", &self.labels), ("fieldSelector", &self.fields)] {
            if let Some(selector) = selector {
                target += &format!("&{name}={}", encode(selector));
            }
        }
        Ok(target)
    }
}

impl Events {
    /// The next event, which moves `version`; `None` when the server has ended the watch in order.
    pub async fn next<T: Object>(
        &mut self,
        version: &mut String,
    ) -> Result<Option<WatchEvent<T>>, ReadFailure> {
        let Some(response) = &mut self.response else { return Ok(Some(WatchEvent::Expired)) };
        let mut searched = 0;
        let end = loop {
            if let Some(at) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                break searched + at;
            }
            searched = self.buffer.len();
            if !read_more(response, &mut self.buffer, self.deadline).await? {
                return if searched == 0 { Ok(None) } else { Err(broken("it ends in mid-line")) };
            }
        };
        let line = Vec::from_iter(self.buffer.drain(..=end));
        let Line::<Head> { r#type, object: head } = parse(&line)?;
        let event = match r#type.as_str() {
            "ADDED" | "MODIFIED" => WatchEvent::Put(parse::<Line<T>>(&line)?.object),
            "DELETED" => WatchEvent::Deleted(parse::<Line<T>>(&line)?.object),
            "BOOKMARK" => WatchEvent::Bookmark,
            _ if head.code == 410 => return Ok(Some(WatchEvent::Expired)),
            _ => return Err(refusal::<T>(head.code, &head.message)),
        };
        *version = head.metadata.resource_version;
        Ok(Some(event))
    }
}

/// Whether an object could have this name, which then needs no escaping.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

async fn accepted<T: Object>(response: Response) -> Result<Response, ReadFailure> {
    let code = response.status().as_u16();
    if code == 200 {
        return Ok(response);
    }
    let head: Head = body(response).await.and_then(|body| parse(&body)).unwrap_or_default();
    Err(refusal::<T>(code, &head.message))
}

fn refusal<T: Object>(code: u16, message: &str) -> ReadFailure {
    let (resource, message) = (T::RESOURCE, String::from_iter(message.chars().take(500)));
    match code {
        400 => {
            ReadFailure::Query(format!("the API server refuses the query of {resource}: {message}"))
        }
        401 => ReadFailure::Catalog("the API server does not accept the credentials (401)".into()),
        403 => {
            ReadFailure::Query(format!("grant `list` and `watch` on {resource} (403): {message}"))
        }
        _ => ReadFailure::Catalog(format!(
            "the API server answered {code} for {resource}: {message}"
        )),
    }
}

/// A refusal of the question is not an error, but a server that is too busy to answer it is.
fn existence(namespace: &str, code: u16) -> Result<(), ReadFailure> {
    match code {
        404 => Err(ReadFailure::Query(format!("there is no namespace {namespace:?}"))),
        429 | 500.. => {
            Err(ReadFailure::Catalog(format!("the API server answered {code} for namespaces")))
        }
        _ => Ok(()),
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, ReadFailure> {
    let mut body = Vec::new();
    while read_more(&mut response, &mut body, Instant::now() + RESPONSE_TIMEOUT).await? {}
    Ok(body)
}

/// Reads the next chunk of a body, and returns whether there was one.
async fn read_more(
    from: &mut Response,
    to: &mut Vec<u8>,
    by: Instant,
) -> Result<bool, ReadFailure> {
    let chunk = timeout_at(by, from.chunk()).await.map_err(|_| broken("it has gone silent"))?;
    let Some(chunk) = chunk.map_err(|error| broken(&explain(&error)))? else { return Ok(false) };
    if to.len() + chunk.len() > MAX_BODY {
        return Err(broken(&format!("it is larger than {} MiB", MAX_BODY >> 20)));
    }
    to.extend_from_slice(&chunk);
    Ok(true)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ReadFailure> {
    // The parser's own message could quote a ConfigMap.
    serde_json::from_slice(json).map_err(|_| broken("it is not what Kubernetes sends"))
}

fn broken(why: &str) -> ReadFailure {
    ReadFailure::Catalog(format!("cannot read the API server's answer: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_namespace_is_not_believed_while_the_server_cannot_say_that_it_exists() {
        let believed = [200, 403, 404, 429, 503].map(|code| existence("shop", code).is_ok());
        assert_eq!(believed, [true, true, false, false, false]);
    }
}
