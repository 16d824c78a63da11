//! An admission webhook on loopback, with which a test makes a real API server return a chosen error.

use std::sync::Arc;

use berth_kube::Path;
use data_encoding::BASE64;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::*;

const LABEL: &str = "webhook.berth.test";

/// A registered webhook.
pub struct Webhook(Api);

impl Webhook {
    /// Registers a webhook that calls `refusal` with the name of each [marked](Self::marked) ConfigMap that is created.
    /// `refusal` returns the Status to fail with, or `None` to admit the ConfigMap.
    pub async fn install(plane: &Plane, refusal: impl Fn(&str) -> Option<Value> + Send + Sync + 'static) -> Self {
        let (listener, (acceptor, ca)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), tls::acceptor(&[]));
        let (url, refusal) = (format!("https://{}", listener.local_addr().unwrap()), Arc::new(refusal));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (accepted, refusal) = (acceptor.accept(stream), refusal.clone());
                tokio::spawn(async move {
                    let (mut stream, mut head) = (BufReader::new(accepted.await?), String::new());
                    while stream.read_line(&mut head).await? > "\r\n".len() {}
                    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                    let mut review = vec![0; length.unwrap_or(0)];
                    stream.read_exact(&mut review).await?;
                    let body = answer(&serde_json::from_slice(&review)?, &*refusal).to_string();
                    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
                    stream
                        .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
                        .await?;
                    stream.shutdown().await
                });
            }
        });
        let webhook = json!({
            "name": LABEL,
            "clientConfig": {"url": url, "caBundle": BASE64.encode(ca.as_bytes())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {LABEL: "true"}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        });
        let mut configuration = core("ValidatingWebhookConfiguration", LABEL);
        (configuration["apiVersion"], configuration["webhooks"]) =
            (json!("admissionregistration.k8s.io/v1"), json!([webhook]));
        plane.apply(configuration).await;
        let dry_run = Resource::CONFIG_MAPS.within("default").with("dryRun", "All");
        until("the plane calls the webhook", async || {
            plane
                .api
                .create(&dry_run, &Self::marked("a"))
                .await
                .is_err_and(|error| error.to_string().contains("a dry run"))
        })
        .await;
        Self(plane.api.clone())
    }

    /// A ConfigMap that the webhook is asked about.
    pub fn marked(name: &str) -> Value {
        let mut object = core("ConfigMap", name);
        object["metadata"]["labels"] = json!({LABEL: "true"});
        object
    }

    /// Deletes the webhook's configuration from the plane.
    pub async fn remove(self) {
        let all = Path::fixed("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations");
        self.0.delete(&all.join(LABEL), json!({})).await.unwrap();
    }
}

fn answer(review: &Value, refusal: &impl Fn(&str) -> Option<Value>) -> Value {
    let request = &review["request"];
    let status =
        if request["dryRun"] == true { Some(json!({"message": "a dry run"})) } else { refusal(text(&request["name"])) };
    let response = json!({"uid": request["uid"], "allowed": status.is_none(), "status": status});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
