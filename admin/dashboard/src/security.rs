//! Protects the dashboard from other users of this host, and from other sites in the admin's browser.
//!
//! The printed URL holds a token. The first request that presents it gets a session cookie, and the token then stops
//! working, so a copy in the browser's history or a process list is of no use.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
};
use berth_model::names;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{COOKIE, HOST, SET_COOKIE},
};

const SECURITY_HEADERS: [(&str, &str); 5] = [
    // The page shows text that tenants have written. Forbid inline code, other origins, and turning text into markup.
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    // A page on another port of 127.0.0.1 counts as the same site, so the browser sends the cookie with its requests.
    // Without this header, such a page could load the dashboard's responses.
    ("cross-origin-resource-policy", "same-origin"),
];

/// The one-time token, and the cookie that it is exchanged for.
pub(crate) struct Session {
    port: u16,
    token: String,
    is_token_used: AtomicBool,
    cookie: String,
}

impl Session {
    pub fn new(port: u16) -> Self {
        let secret = || format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
        Self { port, token: secret(), is_token_used: AtomicBool::new(false), cookie: secret() }
    }

    pub fn login_url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// The name includes the port. Browsers share cookies among a host's ports, so two dashboards with the same cookie
    /// name would overwrite each other's cookie.
    fn cookie_name(&self) -> String {
        format!("berth-{}", self.port)
    }

    /// The value for `Set-Cookie`, the first time that the right token is given.
    fn log_in(&self, token: &str) -> Option<String> {
        let is_valid = is_same_secret(token, &self.token) && !self.is_token_used.swap(true, Ordering::SeqCst);
        is_valid.then(|| format!("{}={}; Path=/; HttpOnly; SameSite=Strict", self.cookie_name(), self.cookie))
    }

    fn is_logged_in(&self, headers: &HeaderMap) -> bool {
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
        let mut cookies = lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
        cookies.any(|(name, value)| name == self.cookie_name() && is_same_secret(value, &self.cookie))
    }
}

/// Compares hashes and not the strings themselves, so that a timing attack learns nothing about the secret.
fn is_same_secret(given: &str, secret: &str) -> bool {
    names::digest(given) == names::digest(secret)
}

/// Guards against DNS rebinding, in which another site's name resolves to 127.0.0.1. Any port is accepted, because an
/// SSH tunnel may change it.
fn is_loopback_host(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    ["127.0.0.1", "localhost"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name))
}

/// Puts the checks before all routes and the fallback, and the security headers on every response, refusals included.
pub(crate) fn protect(router: Router, session: Session) -> Router {
    router
        .layer(middleware::from_fn_with_state(Arc::new(session), authenticate))
        .layer(middleware::map_response(add_security_headers))
}

async fn authenticate(State(session): State<Arc<Session>>, request: Request, next: Next) -> Response {
    if !is_loopback_host(request.headers()) {
        return (StatusCode::FORBIDDEN, "The dashboard answers only as 127.0.0.1 or localhost.\n").into_response();
    }
    if request.method() != Method::GET {
        return (StatusCode::METHOD_NOT_ALLOWED, "The dashboard only reads.\n").into_response();
    }
    let token = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        .find_map(|(name, value)| (name == "token").then(|| value.into_owned()));
    let cookie = token.as_ref().and_then(|token| session.log_in(token));
    if cookie.is_none() && !session.is_logged_in(request.headers()) {
        let text = "Open the address that `berth dashboard` printed. It works once: for another browser, run the command again.\n";
        return (StatusCode::UNAUTHORIZED, text).into_response();
    }
    if token.is_some() {
        // The redirect takes the token out of the address bar.
        return (cookie.map(|cookie| [(SET_COOKIE, cookie)]), Redirect::to("/")).into_response();
    }
    next.run(request).await
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, routing::get};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn only_the_first_holder_of_the_token_gets_in() {
        let session = Session::new(8484);
        let login = format!("/?token={}", session.token);
        let router = protect(Router::new().route("/", get(async || "page")), session);
        let send = async |method: &str, host: &str, path: &str, cookie: &str, status: u16| {
            let request = http::Request::builder().method(method).uri(path).header(HOST, host).header(COOKIE, cookie);
            let response = router.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
            assert_eq!(response.status(), status, "{method} {host} {path}");
            assert!(SECURITY_HEADERS.iter().all(|(name, value)| response.headers()[*name] == *value));
            response
        };
        for path in ["/", "/unknown", "/?token=wrong"] {
            send("GET", "localhost:8484", path, "berth-8484=wrong", 401).await;
        }
        send("GET", "elsewhere.example:8484", &login, "", 403).await;

        let response = send("GET", "127.0.0.1:8484", &login, "", 303).await;
        let cookie = response.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
        send("GET", "localhost:9000", "/", cookie, 200).await;
        send("GET", "localhost:8484", &login, "", 401).await;
        send("POST", "localhost:8484", "/", cookie, 405).await;
        send("GET", "elsewhere.example", "/", cookie, 403).await;
    }
}
