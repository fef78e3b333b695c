//! The style sheet, the script and the logo.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use handoff_core::keys;

use crate::error::{Error, Result};

/// The name, the type and the content of each.
const FILES: [(&str, &str, &str); 3] = [
    (
        "console.css",
        "text/css; charset=utf-8",
        include_str!("../../assets/console.css"),
    ),
    (
        "console.js",
        "text/javascript; charset=utf-8",
        include_str!("../../assets/console.js"),
    ),
    (
        "logo.svg",
        "image/svg+xml",
        include_str!("../../assets/logo.svg"),
    ),
];

/// It changes with the files, so browsers may keep them for ever.
static VERSION: LazyLock<String> =
    LazyLock::new(|| keys::digest(FILES.map(|(.., content)| content)));

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", &VERSION[..8])
}

pub async fn serve(Path((_, name)): Path<(String, String)>) -> Result<impl IntoResponse> {
    let found = FILES.into_iter().find(|(known, ..)| *known == name);
    let (_, kind, content) = found.ok_or_else(|| Error::not_found("there is no such file"))?;
    Ok((
        [
            (CONTENT_TYPE, kind),
            (CACHE_CONTROL, "max-age=31536000, immutable"),
        ],
        content,
    ))
}
