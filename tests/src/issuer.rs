//! An OpenID Connect issuer on loopback, which signs whatever a test asks for.

use std::sync::Arc;

use data_encoding::BASE64URL_NOPAD;
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::*;

/// A running issuer.
#[derive(Clone)]
pub struct Issuer {
    /// Its issuer URL.
    pub url: String,
    /// Its certificate authority, as PEM.
    pub ca: String,
    key: Arc<EcdsaKeyPair>,
}

impl Issuer {
    /// Serves until the test ends.
    pub fn serve(listener: std::net::TcpListener) -> Self {
        let ((acceptor, ca), random) = (tls::acceptor(&[]), SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &random).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.as_ref(), &random).unwrap().into();
        let issuer = Self { url: format!("https://{}", listener.local_addr().unwrap()), ca, key };
        listener.set_nonblocking(true).unwrap();
        let (listener, served) = (TcpListener::from_std(listener).unwrap(), issuer.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (accepted, issuer) = (acceptor.accept(stream), served.clone());
                tokio::spawn(async move {
                    let (mut stream, mut request) = (BufReader::new(accepted.await?), String::new());
                    while stream.read_line(&mut request).await? > "\r\n".len() {}
                    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                    (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await?;
                    let (head, body) = (
                        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close",
                        issuer.answer(&request).to_string(),
                    );
                    stream
                        .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
                        .await?;
                    stream.shutdown().await
                });
            }
        });
        issuer
    }

    /// Returns the response to an HTTP request. The device flow logs in the user `dora` at once, but with an expired
    /// token, so the client must refresh it to get one that works.
    fn answer(&self, request: &str) -> Value {
        let url = &self.url;
        let tokens = |id_token: String| json!({"access_token": "a", "token_type": "Bearer", "refresh_token": "r", "id_token": id_token});
        match request.split(' ').nth(1).unwrap_or_default() {
            "/device" => {
                json!({"device_code": "d", "user_code": "WXYZ", "verification_uri": url, "expires_in": 600, "interval": 0})
            }
            "/token" if request.contains("refresh_token=r") => tokens(self.token("dora", &["refreshed"])),
            "/token" => tokens(self.sign(json!({"sub": "dora", "exp": 1}))),
            "/keys" => {
                let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
                json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "x": BASE64URL_NOPAD.encode(x), "y": BASE64URL_NOPAD.encode(y)}]})
            }
            _ => json!({
                "issuer": url,
                "jwks_uri": format!("{url}/keys"),
                "authorization_endpoint": url,
                "token_endpoint": format!("{url}/token"),
                "device_authorization_endpoint": format!("{url}/device"),
                "response_types_supported": ["code"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["ES256"],
            }),
        }
    }

    /// An ID token for the client `berth`.
    pub fn token(&self, user: &str, groups: &[&str]) -> String {
        self.sign(json!({"sub": user, "groups": groups}))
    }

    /// Signs a token with these claims. Unless they say otherwise, its audience is `berth` and it has not expired.
    pub fn sign(&self, given: Value) -> String {
        let part = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
        let mut claims = json!({"iss": self.url, "aud": "berth", "iat": 0, "exp": 4_000_000_000u64});
        claims.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        let text = format!("{}.{}", part(json!({"alg": "ES256"})), part(claims));
        format!(
            "{text}.{}",
            BASE64URL_NOPAD.encode(self.key.sign(&SystemRandom::new(), text.as_bytes()).unwrap().as_ref())
        )
    }
}
