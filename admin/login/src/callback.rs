//! Serves the OAuth redirect URI, to which the issuer redirects the browser with an authorization code.

use std::collections::HashMap;

use anyhow::{Context as _, bail};
use axum::{Router, extract::Query, routing::get};
use tokio::{net::TcpListener, sync::mpsc};

/// Waits for a request that has this `state` parameter, and returns its authorization code. Other requests are ignored.
pub(crate) async fn await_code(listener: TcpListener, state: String) -> anyhow::Result<String> {
    let (sender, mut received) = mpsc::unbounded_channel();
    let handle = async move |Query(query): Query<HashMap<String, String>>| {
        if query.get("state") != Some(&state) {
            return "This is not the login that Berth waits for.";
        }
        let _ = sender.send(query);
        "You can close this page, and go back to the terminal."
    };
    // Serve in a separate task, so that the browser still gets its response after this function has returned.
    tokio::spawn(axum::serve(listener, Router::new().route("/callback", get(handle))).into_future());
    let mut query = received.recv().await.context("cannot serve the browser")?;
    match query.remove("code") {
        Some(code) => Ok(code),
        None => bail!(
            "the issuer refuses the login: {}",
            query.get("error_description").or(query.get("error")).map_or("", String::as_str)
        ),
    }
}
