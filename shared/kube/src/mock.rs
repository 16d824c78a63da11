//! A server on loopback that sends canned responses, to test those that a real API server cannot be made to send.

use std::sync::mpsc::{Receiver, channel};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{Api, Login};

/// An HTTP response. `status` may be followed by headers.
pub(crate) fn response(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Gives these responses in turn, and then stops listening. Also returns the requests that it has answered.
pub(crate) async fn serve(responses: Vec<String>) -> (Api, Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), channel());
    let login = Login { server: format!("http://{}", listener.local_addr().unwrap()), ..Login::default() };
    tokio::spawn(async move {
        for response in responses {
            let (mut stream, mut request) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await.unwrap();
            sender.send(request).unwrap();
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    (Api::new(&login).await.unwrap(), requests)
}
