//! Reads and writes Secrets for the other services.
//!
//! A caller never names a Secret. It names an object that it is permitted to act on, and the Secret's name is derived
//! from that. Otherwise one compromised service could read every Secret in the plane.

use berth_kube::{ObjectExt, Path, Resource, opaque_secret, secret_entries, secret_value};
use berth_model::{Failure, Key, Kind, Secret, Written, json::to_value, kinds::*, names, well_known};
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Preconditions},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{private, watcher::Watcher};

impl Watcher {
    /// Writes a kubeconfig into a Secret in its AccessRequest's namespace. If someone else's Secret has the usual name,
    /// that Secret is left alone and a second name is used.
    pub(crate) async fn write_kubeconfig(
        &self,
        request: &Key,
        uid: &str,
        entries: &Secret,
    ) -> Result<Written, Failure> {
        let owner = OwnerReference {
            api_version: Kind::AccessRequest.api_version(),
            kind: Kind::AccessRequest.name().into(),
            name: request.name().into(),
            uid: uid.into(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        for name in names::kubeconfig_secrets(request.name(), uid) {
            let mut secret = opaque_secret(request.namespace(), &name, entries);
            secret.metadata.owner_references = Some(vec![owner.clone()]);
            match self.api().create_as(&secret).await {
                Err(error) if error.code() == Some(409) => {}
                created => return Ok(created.map(|_| Written { name: Some(name), ..Written::default() })?),
            }
            let old: core::Secret = self.api().get_as(request.namespace(), &name).await?.ok_or(Failure::Conflict)?;
            let Some(old_owner) = owner_of(&old, request) else { continue };
            // If the Secret belongs to another request of the same name, replace it only if the caller's request is the
            // one that exists now. Otherwise a late write for a deleted request would overwrite its successor's
            // kubeconfig.
            if old_owner != uid {
                self.live(request, Some(uid)).await?;
            }
            secret.metadata.resource_version = old.metadata.resource_version;
            let mut patch = to_value(&secret);
            // A merge patch keeps the keys that it does not name. Remove those that the request no longer has, as after
            // a change from a token to an issuer.
            for stale in old.data.iter().flat_map(|data| data.keys()).filter(|key| !entries.0.contains_key(*key)) {
                patch["data"][stale] = Value::Null;
            }
            self.api().merge(&Path::of(&secret), &patch).await?;
            return Ok(Written { name: Some(name), ..Written::default() });
        }
        Err(Failure::Refused(format!("both names for the Secret of {request} are taken")))
    }

    /// The Secret that the request with this uid owns, under either of its names.
    async fn kubeconfig_secret(&self, request: &Key, uid: &str) -> Result<Option<core::Secret>, Failure> {
        for name in names::kubeconfig_secrets(request.name(), uid) {
            let secret = self.api().get_as(request.namespace(), &name).await?;
            if let Some(secret) = secret.filter(|secret| owner_of(secret, request) == Some(uid)) {
                return Ok(Some(secret));
            }
        }
        Ok(None)
    }

    /// Answers with the name of a request's Secret, and never with its contents.
    pub(crate) async fn find_kubeconfig(&self, request: &Key, uid: &str) -> Result<Written, Failure> {
        let name = match self.kubeconfig_secret(request, uid).await? {
            Some(secret) => secret.metadata.name,
            None => self.api().get(&private::secret_path(request, uid)).await?.map(|secret| secret.name().into()),
        };
        Ok(Written { name, ..Written::default() })
    }

    pub(crate) async fn delete_kubeconfig(&self, request: &Key, uid: &str) -> Result<Written, Failure> {
        self.api().delete_if(&private::secret_path(request, uid), Preconditions::default()).await?;
        self.delete_shared_kubeconfig(request, uid).await
    }

    pub(crate) async fn delete_shared_kubeconfig(&self, request: &Key, uid: &str) -> Result<Written, Failure> {
        while let Some(secret) = self.kubeconfig_secret(request, uid).await? {
            let path = Path::of(&secret);
            let unchanged = Preconditions { resource_version: secret.metadata.resource_version, uid: None };
            self.api().delete_if(&path, unchanged).await?;
            // If the Secret still exists, someone's finalizer holds it. Stop, or this loop would find it again for
            // ever.
            if self.api().get(&path).await?.is_some() {
                break;
            }
        }
        Ok(Written::default())
    }

    /// Reads the kubeconfig that an imported Cluster, or a ProviderConfig of the manifest driver, refers to. For a
    /// Delivery, it reads the login for its chart repository.
    pub(crate) async fn read_source(&self, key: &Key) -> Result<Written, Failure> {
        let Ref { namespace, name } = match key.kind() {
            Kind::Delivery => return self.read_repository_login(key).await,
            Kind::ProviderConfig => {
                let config: ProviderConfigSpec = spec_of(self.live(key, None).await?)?;
                config.manifest.map(|manifest| manifest.management_secret_ref).unwrap_or_default()
            }
            _ => self.imported_secret(key).await?,
        };
        let mut read = self.read(&Resource::SECRETS.object(&namespace, &name)).await?;
        read.secret.iter_mut().for_each(|secret| secret.0.retain(|entry, _| entry == "kubeconfig"));
        Ok(read)
    }

    /// The Secret with an imported Cluster's kubeconfig. A Cluster of any other driver is refused, so that its
    /// `clusterConfigs` cannot be used to read a Secret.
    async fn imported_secret(&self, key: &Key) -> Result<Ref, Failure> {
        let cluster: ClusterSpec = spec_of(self.live(key, None).await?)?;
        let not_imported = || Failure::Refused(format!("{key} is not imported"));
        let read = async |kind: Kind, name: &str| {
            self.api().get(&Resource::from(kind).object("", name)).await?.ok_or_else(not_imported)
        };
        let profile: ClusterProfileSpec = spec_of(read(Kind::ClusterProfile, &cluster.profile).await?)?;
        let config: ProviderConfigSpec = spec_of(read(Kind::ProviderConfig, &profile.provider_config_ref.name).await?)?;
        config.import.ok_or_else(not_imported)?;
        let LocalRef { name } = cluster.cluster_configs.into_iter().next().unwrap_or_default();
        Ok(Ref { namespace: key.namespace().into(), name })
    }

    pub(crate) async fn read_content(&self, delivery: &Key, part: u32) -> Result<Written, Failure> {
        let spec: DeliverySpec = spec_of(self.live(delivery, None).await?)?;
        let name = spec.content.ok_or(Failure::Conflict)?.secret_name(&spec.source.name, part);
        self.read(&Resource::SECRETS.object(well_known::SYSTEM_NAMESPACE, &name)).await
    }

    /// Reads the login for a Delivery's chart repository, from the Secrets that its Bundle or Template names. The names
    /// are not taken from the Delivery: a service writes Deliveries, and could then have any Secret sent to a host of
    /// its choice.
    async fn read_repository_login(&self, delivery: &Key) -> Result<Written, Failure> {
        let (spec, mut login) = (spec_of::<DeliverySpec>(self.live(delivery, None).await?)?, Secret::default());
        let missing = || Failure::Refused("the chart's Bundle or Template is gone".into());
        let helm = match spec.template.as_deref().and_then(|name| Key::platform(Kind::Template, "", name).ok()) {
            Some(template) => {
                parse::<TemplateSpec>(self.api().get(&(&template).into()).await?.ok_or_else(missing)?)?.resources.helm
            }
            None => {
                spec_of::<BundleSpec>(self.live(&Bundle::named(&spec.source.name).ok_or_else(missing)?, None).await?)?
                    .helm
            }
        };
        let repository = helm.unwrap_or_default().chart.repository;
        for (field, reference) in [("username", repository.username), ("password", repository.password)] {
            let Some(SecretKey { namespace, name, key }) = reference else {
                continue;
            };
            let refused = |error: &str| Failure::Refused(format!("{field}: the Secret {namespace}/{name} {error}"));
            if [well_known::SYSTEM_NAMESPACE, well_known::CREDENTIALS_NAMESPACE].contains(&&*namespace)
                || key == "kubeconfig"
            {
                return Err(refused("is where clusters' credentials are kept. Use another namespace and key"));
            }
            let secret = self.api().get(&Resource::SECRETS.object(&namespace, &name)).await?;
            let value = secret_value(&secret.ok_or_else(|| refused("does not exist"))?, &key)
                .ok_or_else(|| refused(&format!("has no text under the key {key}")))?;
            // Refuse a value that is not UTF-8. Helm reads the login from a YAML file, which cannot carry such bytes
            // unchanged.
            let value = String::from_utf8(value)
                .map_err(|_| refused(&format!("is not UTF-8 under the key {key}. Store the value as UTF-8")))?;
            login.0.insert(field.into(), value);
        }
        // The caller compares this URL with its Delivery's. Otherwise, if the Bundle or Template has changed meanwhile,
        // the caller would send the new repository's password to the old repository.
        login.0.insert("url".into(), repository.repo_url);
        Ok(Written { secret: Some(login), ..Written::default() })
    }

    pub(crate) async fn read_credential(&self, cluster: &Key, uid: &str) -> Result<Written, Failure> {
        self.read(&Resource::SECRETS.object(well_known::SYSTEM_NAMESPACE, &credential_name(cluster, uid))).await
    }

    pub(crate) async fn store_credential(
        &self,
        cluster: &Key,
        uid: &str,
        entries: &Secret,
    ) -> Result<Written, Failure> {
        let mut secret = opaque_secret(well_known::SYSTEM_NAMESPACE, &credential_name(cluster, uid), entries);
        secret.metadata.annotations = Some([("berth.dev/cluster".into(), Ref::from(cluster).to_string())].into());
        let (is_new, _) = self.api().apply(&Path::of(&secret), &to_value(&secret)).await?;
        // The bus may deliver this call late, after the teardown has deleted the credential. Nothing else would delete
        // the Secret then. If the Secret already existed, keep it: the teardown needs it, and deletes it last.
        let is_in_teardown = |live: &Value| Cluster::from_platform(live).is_ok_and(|cluster| cluster.can_tear_down());
        match self.live(cluster, Some(uid)).await {
            Ok(live) if !(is_new && is_in_teardown(&live)) => Ok(Written::default()),
            Ok(_) | Err(Failure::Conflict) => self.drop_credential(cluster, uid).await.and(Err(Failure::Conflict)),
            Err(failure) => Err(failure),
        }
    }

    pub(crate) async fn drop_credential(&self, cluster: &Key, uid: &str) -> Result<Written, Failure> {
        self.api()
            .delete_if(
                &Resource::SECRETS.object(well_known::SYSTEM_NAMESPACE, &credential_name(cluster, uid)),
                Preconditions::default(),
            )
            .await?;
        Ok(Written::default())
    }

    async fn read(&self, path: &Path) -> Result<Written, Failure> {
        Ok(Written { secret: self.api().get(path).await?.as_ref().map(secret_entries), ..Written::default() })
    }

    /// Reads an object from the plane. Fails with a conflict if the object is gone, or if `uid` is given and the object
    /// has a different one.
    pub(crate) async fn live(&self, key: &Key, uid: Option<&str>) -> Result<Value, Failure> {
        let live = self.api().get(&key.into()).await?;
        live.filter(|live| uid.is_none_or(|uid| live.uid() == Some(uid))).ok_or(Failure::Conflict)
    }
}

/// The name of the Secret, in the system namespace, that holds a Cluster's admin credential.
///
/// It is not kept beside the Cluster, whose namespace a tenant may be able to read. The name is a hash of the Cluster's
/// key as well as its uid. The caller's permission was checked for the key only, so with the uid alone a worker could
/// read another group's credential.
pub fn credential_name(cluster: &Key, uid: &str) -> String {
    format!(
        "admin-{}-{}",
        names::slug(cluster.name(), 40),
        names::long_hash(&[cluster.namespace(), cluster.name(), uid])
    )
}

/// The uid of the Secret's owner, if that is an AccessRequest of this name.
fn owner_of<'a>(secret: &'a core::Secret, request: &Key) -> Option<&'a str> {
    let mut owners = secret.metadata.owner_references.iter().flatten();
    Some(&owners.find(|owner| owner.kind == request.kind().name() && owner.name == request.name())?.uid)
}

fn parse<T: DeserializeOwned>(object: Value) -> Result<T, Failure> {
    serde_json::from_value(object).map_err(unreadable)
}

fn unreadable(error: serde_json::Error) -> Failure {
    Failure::Refused(format!("the object that names the Secret does not parse: {error}"))
}

fn spec_of<S: DeserializeOwned>(object: Value) -> Result<S, Failure> {
    object.spec_as().map_err(unreadable)
}
