//! The second port, which takes uploads and gives logs and plans. It must never see the token.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use flate2::read::GzDecoder;
use serde_json::json;

use super::{Service, TOKEN, URL_SECRET};

pub async fn serve(
    State(service): State<Arc<Service>>,
    Query(query): Query<HashMap<String, usize>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Vec<u8>, StatusCode> {
    let state = &mut *service.state();
    if headers.contains_key("authorization") || format!("{uri} {headers:?}").contains(TOKEN) {
        state.complaints.push(format!("{method} {uri}: the token went to another host"));
    }
    let path = uri.path().strip_prefix(&format!("/v1/object/{URL_SECRET}/"));
    let (id, what) = path.and_then(|path| path.split_once('/')).ok_or(StatusCode::NOT_FOUND)?;
    match (method.as_str(), what) {
        ("PUT", "upload") => {
            service.world.write(upload(id), &body);
            state.all[id].private["received"] = json!(true);
            Ok(Vec::new())
        }
        ("GET", "plan.json") => Ok(service.world.read(format!("hcp/{id}.json")).into_bytes()),
        ("GET", "log") => {
            let mut log = fs::read(service.world.path(format!("hcp/{id}.log"))).unwrap_or_default();
            if !log.is_empty() {
                log.insert(0, 0x02);
                if state.all[id].text("status") != "running" {
                    log.push(0x03);
                }
            }
            let rest = log.into_iter().skip(query.get("offset").copied().unwrap_or(0));
            Ok(rest.take(query.get("limit").copied().unwrap_or(usize::MAX)).collect())
        }
        _ => Err(StatusCode::METHOD_NOT_ALLOWED),
    }
}

fn upload(version: &str) -> String {
    format!("hcp/{version}.tar.gz")
}

fn open(service: &Service, version: &str) -> io::Result<tar::Archive<impl Read + use<>>> {
    Ok(tar::Archive::new(GzDecoder::new(fs::File::open(service.world.path(upload(version)))?)))
}

pub fn unpack(service: &Service, version: &str, into: &Path) -> io::Result<()> {
    open(service, version)?.unpack(into)
}

/// The name and text of each file of a configuration version.
pub fn files(service: &Service, version: &str) -> Vec<(String, String)> {
    let Ok(mut archive) = open(service, version) else { return Vec::new() };
    let files = archive.entries().unwrap().map(|entry| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), String::from_utf8_lossy(&bytes).into_owned())
    });
    files.collect()
}
