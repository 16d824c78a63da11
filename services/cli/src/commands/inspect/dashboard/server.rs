//! The page, and the two calls that it makes.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use berth_model::{Key, Kind};
use http::{Method, Request, Response, StatusCode, header::*};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Shared, gate::Gate, overview::Overview};
use crate::commands::inspect::{
    explain::Explanation,
    fleet::Fleet,
    tree::{MOST_CHILDREN, Nodes},
};

/// No inline code, nothing from elsewhere, and no way for a string to become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
/// How long a call waits for news.
const LONG_POLL: Duration = Duration::from_secs(20);
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html", include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", "text/javascript", include_str!("page/page.js")),
    ("/cards.js", "text/javascript", include_str!("page/cards.js")),
    ("/parts.js", "text/javascript", include_str!("page/parts.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

type Query = HashMap<String, String>;

pub async fn serve(socket: TcpListener, shared: Arc<Shared>) {
    loop {
        let stream = berth_runtime::accept(&socket).await;
        let shared = shared.clone();
        let service = service_fn(move |request| {
            let shared = shared.clone();
            async move { Ok::<_, Infallible>(answer(&shared, request).await) }
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(shared: &Shared, request: Request<Incoming>) -> Response<String> {
    let (path, headers) = (request.uri().path(), request.headers());
    let query: Query =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    if !Gate::is_own_host(headers) {
        return refusal(StatusCode::FORBIDDEN, "The dashboard answers only as 127.0.0.1 or localhost.");
    }
    if request.method() != Method::GET {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "The dashboard only reads.");
    }
    let cookie = query.get("token").and_then(|token| shared.gate.exchange(token));
    if cookie.is_none() && !shared.gate.admits(headers) {
        let text = "Open the address that `berth dashboard` printed. It works once: for another browser, run the command again.";
        return refusal(StatusCode::UNAUTHORIZED, text);
    }
    if query.contains_key("token") {
        let mut response = response(StatusCode::SEE_OTHER, "text/plain", String::new());
        response.headers_mut().insert(LOCATION, HeaderValue::from_static("/"));
        response.headers_mut().extend(cookie.and_then(|cookie| cookie.parse().ok()).map(|cookie| (SET_COOKIE, cookie)));
        return response;
    }
    let data = match path {
        "/overview" => {
            let (seen, mut versions) =
                (query.get("after").and_then(|seen| seen.parse().ok()), shared.version.subscribe());
            let _ = tokio::time::timeout(LONG_POLL, versions.wait_for(|version| Some(*version) != seen)).await.is_ok();
            let mut overview = Overview::new(&shared.fleet(), &query).json();
            overview["version"] = json!(*shared.version.borrow());
            Some(overview)
        }
        // One that has gone is `null`, and no error.
        "/object" => Some(json!(object(&shared.fleet(), &query))),
        _ => match FILES.iter().find(|(served, ..)| *served == path) {
            Some((_, sort, text)) => return response(StatusCode::OK, sort, (*text).into()),
            None => None,
        },
    };
    match data {
        Some(data) => response(StatusCode::OK, "application/json", data.to_string()),
        None => refusal(StatusCode::NOT_FOUND, "There is no such thing."),
    }
}

fn object(fleet: &Fleet, query: &Query) -> Option<Value> {
    let kind =
        query.get("kind").and_then(|kind| if kind == "Space" { Some(Kind::Namespace) } else { Kind::named(kind) })?;
    let key = Key::new(&query.get("plane")?.parse().ok()?, kind, query.get("namespace")?, query.get("name")?).ok()?;
    (fleet.graph.get(&key).is_some() || fleet.workers().contains_key(&key)).then(|| {
        json!({"explanation": Explanation::of(fleet, &key).json(fleet), "tree": Nodes::grow(fleet, &key, MOST_CHILDREN).json(0)})
    })
}

fn refusal(status: StatusCode, text: &str) -> Response<String> {
    response(status, "text/plain", format!("{text}\n"))
}

fn response(status: StatusCode, sort: &str, body: String) -> Response<String> {
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, format!("{sort}; charset=utf-8"))
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(REFERRER_POLICY, "no-referrer")
        .header(CACHE_CONTROL, "no-store")
        // Pages on other loopback ports count as the same site, and so would bring the cookie.
        .header("cross-origin-resource-policy", "same-origin");
    response.body(body).unwrap_or_default()
}
