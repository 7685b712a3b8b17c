//! The dashboard's files, compiled in. They hold no data, so they need no token: the page asks the
//! public API for everything, and its policy lets it load and run nothing but these files.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};

/// With trusted types required and none allowed, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../ui/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "icon.svg",
    "machines.css",
    "style.css",
    "tasks.css",
    "address.js",
    "api.js",
    "app.js",
    "audit.js",
    "confirm.js",
    "detail.js",
    "dom.js",
    "explain.js",
    "fleet.js",
    "freezes.js",
    "history.js",
    "hold.js",
    "instances.js",
    "list.js",
    "loading.js",
    "machine-run.js",
    "machines.js",
    "notes.js",
    "pages.js",
    "report.js",
    "role.js",
    "sets.js",
    "time.js",
    "views.js"
];

pub async fn page() -> Response {
    serve("text/html; charset=utf-8", include_str!("../../ui/index.html"))
}

/// The page's addresses are relative to `/ui`, so that a proxy may put it under a prefix.
pub async fn to_page() -> Redirect {
    Redirect::temporary("../ui")
}

pub async fn file(Path(name): Path<String>) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let found = FILES.iter().find(|(known, _)| *known == name);
    found.map_or_else(|| StatusCode::NOT_FOUND.into_response(), |(_, text)| serve(kind, text))
}

fn serve(kind: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // An upgrade must not leave a browser with the files of two versions.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
