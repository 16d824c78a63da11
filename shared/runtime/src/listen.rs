//! Taking connections.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// The next connection. A failure, such as a lack of file descriptors, is waited out.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(fault) => tracing::warn!("cannot accept a connection: {fault}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
