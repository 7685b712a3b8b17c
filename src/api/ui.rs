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

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

pub async fn page() -> Response {
    serve("text/html; charset=utf-8", include_str!("../../ui/index.html"))
}

/// The page's addresses are relative to `/ui`, so that a proxy may put it under a prefix.
pub async fn to_page() -> Redirect {
    Redirect::temporary("../ui")
}

pub async fn file(Path(name): Path<String>) -> Response {
    match name.as_str() {
        "style.css" => serve(STYLE, include_str!("../../ui/style.css")),
        "machines.css" => serve(STYLE, include_str!("../../ui/machines.css")),
        "icon.svg" => serve("image/svg+xml", include_str!("../../ui/icon.svg")),
        "api.js" => serve(SCRIPT, include_str!("../../ui/api.js")),
        "app.js" => serve(SCRIPT, include_str!("../../ui/app.js")),
        "confirm.js" => serve(SCRIPT, include_str!("../../ui/confirm.js")),
        "detail.js" => serve(SCRIPT, include_str!("../../ui/detail.js")),
        "dom.js" => serve(SCRIPT, include_str!("../../ui/dom.js")),
        "fleet.js" => serve(SCRIPT, include_str!("../../ui/fleet.js")),
        "list.js" => serve(SCRIPT, include_str!("../../ui/list.js")),
        "machines.js" => serve(SCRIPT, include_str!("../../ui/machines.js")),
        "sets.js" => serve(SCRIPT, include_str!("../../ui/sets.js")),
        "views.js" => serve(SCRIPT, include_str!("../../ui/views.js")),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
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
