//! Accepting TCP connections.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// The next connection. An error, such as a lack of file descriptors, is logged and retried, so that it does not end
/// the server.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
