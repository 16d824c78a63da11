//! An OpenID Connect issuer on loopback.

use data_encoding::BASE64URL_NOPAD;
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::*;

/// A running issuer.
pub struct Issuer {
    /// Its issuer URL.
    pub url: String,
    /// Its certificate authority, as PEM.
    pub ca: String,
    key: EcdsaKeyPair,
}

impl Issuer {
    /// Serves its discovery document and its key until the test ends.
    pub fn serve(listener: std::net::TcpListener) -> Self {
        let ((acceptor, ca), random) = (tls::acceptor(&[]), SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &random).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.as_ref(), &random).unwrap();
        let (url, (x, y)) =
            (format!("https://{}", listener.local_addr().unwrap()), key.public_key().as_ref()[1..].split_at(32));
        let public = json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "x": BASE64URL_NOPAD.encode(x), "y": BASE64URL_NOPAD.encode(y)});
        // One document answers for both paths.
        let body = json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "id_token_signing_alg_values_supported": ["ES256"], "keys": [public]}).to_string();
        let response = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );

        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (accepted, response) = (acceptor.accept(stream), response.clone());
                tokio::spawn(async move {
                    let mut stream = accepted.await?;
                    let _ = stream.read(&mut [0; 4096]).await?;
                    stream.write_all(response.as_bytes()).await?;
                    stream.shutdown().await
                });
            }
        });
        Self { url, ca, key }
    }

    /// An ID token for the client `berth`.
    pub fn token(&self, user: &str, groups: &[&str]) -> String {
        let part = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
        let claims = json!({"iss": self.url, "aud": "berth", "sub": user, "groups": groups, "exp": 4_000_000_000u64});
        let text = format!("{}.{}", part(json!({"alg": "ES256"})), part(claims));
        format!(
            "{text}.{}",
            BASE64URL_NOPAD.encode(self.key.sign(&SystemRandom::new(), text.as_bytes()).unwrap().as_ref())
        )
    }
}
