//! The Secrets that services may reach. A caller names an object of its own, never a Secret.

use berth_kube::{Path, Resource, secret_entries, secret_object, secret_value};
use berth_model::{Failure, Key, Kind, Secret, Written, kinds::SecretKey, marks, names};
use serde_json::{Value, json};

use crate::Watcher;

impl Watcher {
    /// Puts a kubeconfig beside its AccessRequest. Another's Secret of the same name is never touched.
    pub(crate) async fn deliver(&self, request: &Key, uid: &str, secret: &Secret) -> Result<Written, Failure> {
        let kind = Kind::AccessRequest;
        let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": request.name(), "uid": uid, "controller": true});
        for name in names::kubeconfig_secrets(request.name(), uid) {
            let mut object = secret_object(json!({"name": name, "ownerReferences": [owner]}), secret);
            match self.api().create(&Resource::SECRETS.within(request.namespace()), &object).await {
                Err(fault) if fault.code() == Some(409) => {}
                created => return Ok(created.map(|_| Written { name: Some(name), ..Written::default() })?),
            }
            let path = Resource::SECRETS.object(request.namespace(), &name);
            let old = self.api().get(&path).await?.ok_or(Failure::Conflict)?;
            let Some(old_owner) = owner_of(&old, request) else { continue };
            // The Secret of an earlier request of this name may be replaced, but only for the one that exists now.
            if old_owner != uid {
                self.live(request, Some(uid)).await?;
            }
            object["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
            // Entries that the request no longer has, as after a change from a token to an issuer, must go.
            for stale in old["data"]
                .as_object()
                .into_iter()
                .flat_map(|data| data.keys())
                .filter(|key| !secret.0.contains_key(*key))
            {
                object["data"][stale] = Value::Null;
            }
            self.api().merge(&path, &object).await?;
            return Ok(Written { name: Some(name), ..Written::default() });
        }
        Err(Failure::Refused(format!("both names for the Secret of {request} are taken")))
    }

    /// The name and the resourceVersion of a request's Secret.
    async fn delivered(&self, request: &Key, uid: &str) -> Result<Option<(String, Value)>, Failure> {
        for name in names::kubeconfig_secrets(request.name(), uid) {
            let secret = self.api().get(&Resource::SECRETS.object(request.namespace(), &name)).await?;
            if let Some(secret) = secret.filter(|secret| owner_of(secret, request) == Some(uid)) {
                return Ok(Some((name, secret["metadata"]["resourceVersion"].clone())));
            }
        }
        Ok(None)
    }

    pub(crate) async fn find_delivered(&self, request: &Key, uid: &str) -> Result<Written, Failure> {
        Ok(Written { name: self.delivered(request, uid).await?.map(|(name, _)| name), ..Written::default() })
    }

    pub(crate) async fn withdraw(&self, request: &Key, uid: &str) -> Result<Written, Failure> {
        while let Some((name, version)) = self.delivered(request, uid).await? {
            let path = Resource::SECRETS.object(request.namespace(), &name);
            self.api().delete(&path, json!({"resourceVersion": version})).await?;
            // Someone's finalizer holds it.
            if self.api().get(&path).await?.is_some() {
                break;
            }
        }
        Ok(Written::default())
    }

    /// Reads the kubeconfig that an imported Cluster, or a ProviderConfig of the manifest driver, points to.
    /// For a Template, it reads its chart repository's login.
    pub(crate) async fn read_source(&self, key: &Key) -> Result<Written, Failure> {
        if key.kind() == Kind::Template {
            return self.read_repository_login(key).await;
        }
        let spec = self.live(key, None).await?["spec"].take();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (namespace, name) = if key.kind() == Kind::ProviderConfig {
            let secret = &spec["manifest"]["managementSecretRef"];
            (text(&secret["namespace"]), text(&secret["name"]))
        } else {
            let profile = self
                .api()
                .get(&Resource::from(Kind::ClusterProfile).object("", &text(&spec["profile"])))
                .await?
                .unwrap_or_default();
            let config = self
                .api()
                .get(
                    &Resource::from(Kind::ProviderConfig)
                        .object("", &text(&profile["spec"]["providerConfigRef"]["name"])),
                )
                .await?;
            if config.is_none_or(|config| config["spec"]["import"].is_null()) {
                return Err(Failure::Refused(format!("{key} is not imported")));
            }
            (key.namespace().into(), text(&spec["clusterConfigs"][0]["name"]))
        };
        let mut read = self.read(&Resource::SECRETS.object(&namespace, &name)).await?;
        read.secret.iter_mut().for_each(|secret| secret.0.retain(|entry, _| entry == "kubeconfig"));
        Ok(read)
    }

    async fn read_repository_login(&self, template: &Key) -> Result<Written, Failure> {
        let (template, mut login) = (self.live(template, None).await?, Secret::default());
        let repository = &template["resources"]["helm"]["chart"]["repository"];
        for field in ["username", "password"] {
            let Ok(SecretKey { namespace, name, key }) = serde_json::from_value(repository[field].clone()) else {
                continue;
            };
            let refused = |fault: &str| Failure::Refused(format!("{field}: the Secret {namespace}/{name} {fault}"));
            if namespace == marks::SYSTEM_NAMESPACE || key == "kubeconfig" {
                return Err(refused("is where clusters' credentials are kept. Use another namespace and key"));
            }
            let secret = self.api().get(&Resource::SECRETS.object(&namespace, &name)).await?;
            let value = secret_value(&secret.ok_or_else(|| refused("does not exist"))?, &key)
                .ok_or_else(|| refused(&format!("has no text under the key {key}")))?;
            // Helm reads the login from a YAML file, so other bytes could not reach the repository unchanged.
            let value = String::from_utf8(value)
                .map_err(|_| refused(&format!("is not UTF-8 under the key {key}. Store the value as UTF-8")))?;
            login.0.insert(field.into(), value);
        }
        // So that the caller can tell that the login is for the repository that it knows of.
        login.0.insert("url".into(), repository["repoUrl"].as_str().unwrap_or_default().into());
        Ok(Written { secret: Some(login), ..Written::default() })
    }

    pub(crate) async fn read_credential(&self, cluster: &Key, uid: &str) -> Result<Written, Failure> {
        self.read(&Resource::SECRETS.object(marks::SYSTEM_NAMESPACE, &credential_name(cluster, uid))).await
    }

    pub(crate) async fn store_credential(&self, cluster: &Key, uid: &str, secret: &Secret) -> Result<Written, Failure> {
        let name = credential_name(cluster, uid);
        let metadata = json!({"name": name, "annotations": {"berth.dev/cluster": format!("{}/{}", cluster.namespace(), cluster.name())}});
        self.api()
            .apply(&Resource::SECRETS.object(marks::SYSTEM_NAMESPACE, &name), &secret_object(metadata, secret))
            .await?;
        Ok(Written::default())
    }

    pub(crate) async fn drop_credential(&self, cluster: &Key, uid: &str) -> Result<Written, Failure> {
        self.api()
            .delete(&Resource::SECRETS.object(marks::SYSTEM_NAMESPACE, &credential_name(cluster, uid)), json!({}))
            .await?;
        Ok(Written::default())
    }

    async fn read(&self, path: &Path) -> Result<Written, Failure> {
        Ok(Written { secret: self.api().get(path).await?.as_ref().map(secret_entries), ..Written::default() })
    }

    async fn live(&self, key: &Key, uid: Option<&str>) -> Result<Value, Failure> {
        let live = self.api().get(&key.into()).await?;
        live.filter(|live| uid.is_none_or(|uid| live["metadata"]["uid"] == uid)).ok_or(Failure::Conflict)
    }
}

/// The Secret, in the system namespace, with a Cluster's admin credential.
///
/// Not beside the Cluster, whose namespace may be a tenant's. The name covers the key, which is what the caller was
/// checked against, so naming another Cluster's uid leads nowhere.
pub fn credential_name(cluster: &Key, uid: &str) -> String {
    format!(
        "admin-{}-{}",
        names::slug(cluster.name(), 40),
        names::long_hash(&[cluster.namespace(), cluster.name(), uid])
    )
}

/// The uid of the Secret's owner, if that is an AccessRequest of this name.
fn owner_of<'a>(secret: &'a Value, request: &Key) -> Option<&'a str> {
    let mut owners = secret["metadata"]["ownerReferences"].as_array()?.iter();
    owners.find(|owner| owner["kind"] == request.kind().name() && owner["name"] == request.name())?["uid"].as_str()
}
