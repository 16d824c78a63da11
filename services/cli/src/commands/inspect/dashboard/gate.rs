//! Who may see the page: the browser that first brought the token.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_model::names;
use http::{
    HeaderMap,
    header::{COOKIE, HOST},
};

pub struct Gate {
    port: u16,
    token: String,
    is_spent: AtomicBool,
    session: String,
}

fn random() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

/// Compares digests, so that the time taken says nothing about the secret.
fn is_same(given: &str, secret: &str) -> bool {
    names::digest(given) == names::digest(secret)
}

impl Gate {
    /// Also returns the address that opens it.
    pub fn new(port: u16) -> (Self, String) {
        let gate = Self { port, token: random(), is_spent: AtomicBool::new(false), session: random() };
        let url = format!("http://127.0.0.1:{port}/?token={}", gate.token);
        (gate, url)
    }

    /// Another site's name may be made to resolve to loopback. Any port will do, for a tunnel's sake.
    pub fn is_own_host(headers: &HeaderMap) -> bool {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        ["127.0.0.1", "localhost"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name))
    }

    /// Cookies are shared among a host's ports, so the name tells this dashboard from another.
    fn cookie_name(&self) -> String {
        format!("berth-{}", self.port)
    }

    /// The cookie to set, the first time that the right token is given.
    pub fn exchange(&self, token: &str) -> Option<String> {
        let is_valid = is_same(token, &self.token) && !self.is_spent.swap(true, Ordering::SeqCst);
        is_valid.then(|| format!("{}={}; Path=/; HttpOnly; SameSite=Strict", self.cookie_name(), self.session))
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let cookies =
            headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
        let mut pairs = cookies.filter_map(|cookie| cookie.trim().split_once('='));
        pairs.any(|(name, value)| name == self.cookie_name() && is_same(value, &self.session))
    }
}
