//! A TCP proxy for injecting faults. It can stop forwarding, close connections, or answer in the server's place.

use std::{net::Ipv4Addr, sync::Arc};

use berth_kube::Login;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};

type Answer = Arc<dyn Fn(&str) -> (u16, String) + Send + Sync>;

#[derive(Clone)]
enum Mode {
    Pass,
    Silent,
    Cut,
    Answer(Answer),
}

/// A proxy in front of one server. It stops accepting connections when it is dropped.
pub struct Proxy {
    /// `host:port`.
    pub address: String,
    mode: watch::Sender<Mode>,
    accepting: JoinHandle<()>,
}

impl Proxy {
    /// Passes everything on to a URL's host and port.
    pub async fn to(url: &str) -> Self {
        Self::at(Ipv4Addr::LOCALHOST, url).await
    }

    /// Like [`Self::to`], but listens on another address of this host, such as the gateway of a test's Docker network.
    pub async fn at(ip: Ipv4Addr, url: &str) -> Self {
        let upstream = url.rsplit('/').next().unwrap().to_owned();
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let (address, (mode, modes)) = (listener.local_addr().unwrap().to_string(), watch::channel(Mode::Pass));
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, upstream.clone(), modes.clone()));
            }
        });
        Self { address, mode, accepting }
    }

    /// Returns a copy of a login to the upstream server that connects through this proxy.
    pub fn route(&self, login: &Login) -> Login {
        // The server's certificate is valid only for loopback, so at any other address the client must verify it as
        // `localhost`.
        let server_name = (!self.address.starts_with("127.")).then(|| "localhost".into());
        Login { server: format!("https://{}", self.address), server_name, ..login.clone() }
    }

    /// Passes everything on again.
    pub fn pass(&self) {
        self.mode.send_replace(Mode::Pass);
    }

    /// Keeps every connection open, accepts new ones, and passes nothing on.
    pub fn fall_silent(&self) {
        self.mode.send_replace(Mode::Silent);
    }

    /// Closes every connection, new ones too.
    pub fn cut(&self) {
        self.mode.send_replace(Mode::Cut);
    }

    /// Closes every connection, and answers each new HTTP request with a status and a body.
    pub fn answer(&self, answer: impl Fn(&str) -> (u16, String) + Send + Sync + 'static) {
        self.mode.send_replace(Mode::Answer(Arc::new(answer)));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn serve(mut client: TcpStream, upstream: String, mut modes: watch::Receiver<Mode>) -> std::io::Result<()> {
    let mode = modes.borrow_and_update().clone();
    match mode {
        Mode::Silent | Mode::Cut => {}
        Mode::Answer(answer) => {
            let mut request = vec![0; 1 << 16];
            let length = client.read(&mut request).await?;
            let (status, body) = answer(&String::from_utf8_lossy(&request[..length]));
            return client
                .write_all(
                    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                        .as_bytes(),
                )
                .await;
        }
        Mode::Pass => {
            let mut server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::select! {
                copied = copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
                _ = modes.changed() => {}
            }
        }
    }
    let _ = modes.wait_for(|mode| !matches!(mode, Mode::Silent)).await;
    Ok(())
}

/// The whole response to a plain HTTP GET.
pub(crate) async fn get(address: &str, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response
}
