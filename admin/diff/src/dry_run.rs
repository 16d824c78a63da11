//! Asks a plane what it would store for a manifest.
//!
//! The manifest is applied with `dryRun=All` under the field manager of `berth publish`. So the preview shows the
//! plane's own defaults and validation, and the fields that the apply would drop.

use std::collections::BTreeSet;

use berth_bus::accounts::ADMIN;
use berth_kube::{Api, Discovery, Error, ObjectExt, Path};
use berth_model::{
    DnsLabel, Key, Kind,
    json::ObjectMutExt,
    kinds::{MemberBindingSpec, Space, VERSION, VIEWS},
    manifest::Manifest,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Deserialize;
use serde_json::Value;

use crate::proposal::{Action, Proposal};

/// Dry-runs the manifests of one `berth publish`, in order.
pub struct DryRun {
    plane: DnsLabel,
    admin: Api,
    discovery: Discovery,
    /// The namespaces that earlier manifests would create. A dry run does not create them, so later manifests in those
    /// namespaces would otherwise be reported as refused.
    new_namespaces: BTreeSet<String>,
    /// The groups and kinds that earlier CustomResourceDefinitions would add. A dry run does not add them either.
    new_kinds: BTreeSet<(String, String)>,
}

impl DryRun {
    /// `admin` is an admin's client for the plane.
    pub fn new(plane: DnsLabel, admin: Api) -> Self {
        let (new_namespaces, new_kinds) = Default::default();
        Self { plane, admin, discovery: Discovery::default(), new_namespaces, new_kinds }
    }

    /// Tries to apply a manifest, or to delete its object. A refusal is part of the proposal: this fails only if the
    /// plane does not answer.
    pub async fn propose(&mut self, mut manifest: Manifest, delete: bool) -> anyhow::Result<Proposal> {
        let mut proposal = Proposal::unchanged(&manifest);
        // Accounts and Spaces of the aggregated API are only views. They are stored as `config.kiosk.sh` Accounts and
        // as Namespaces, and the planners read those.
        if manifest.api_version() == format!("{VIEWS}/{VERSION}") && self.plane.is_platform() {
            match manifest.kind() {
                "Account" => manifest.object.set_api_version(&Kind::Account.api_version()),
                "Space" => {
                    self.try_space(&manifest, delete, &mut proposal).await?;
                    return Ok(proposal);
                }
                _ => {}
            }
        }
        match self.try_object(&manifest, delete, &mut proposal).await {
            Err(error) if error.code().is_none() => return Err(error.into()),
            // Any HTTP error counts as a refusal, even 500, because the API server answers 500 for a field that is not
            // in the schema.
            Err(error) => proposal.refuse(error),
            Ok(()) => {}
        }
        Ok(proposal)
    }

    async fn try_object(&mut self, manifest: &Manifest, delete: bool, proposal: &mut Proposal) -> Result<(), Error> {
        let located = self.discovery.locate(&self.admin, manifest).await;
        if located.is_err() && self.new_kinds.contains(&(manifest.group().into(), manifest.kind().into())) {
            proposal.compare(None, &manifest.object);
            return Ok(());
        }
        let (path, namespace) = located?;
        proposal.key = self.key_of(manifest, &namespace);
        proposal.namespace = namespace;
        let live = self.admin.get(&path).await?;
        if delete {
            proposal.action = deletion(manifest, live.as_ref());
            return Ok(());
        }
        let stored = match self.apply(path, manifest).await {
            // An earlier manifest would create this object's namespace, but it does not exist yet. Dry-run the object
            // in `default` instead, under a random name so that it cannot match an existing object.
            Err(error) if error.lacks_namespace() && self.new_namespaces.contains(&proposal.namespace) => {
                let mut moved = Manifest::new(manifest.object.clone());
                moved.object.set_namespace("default");
                moved.object.set_name(&format!("dry-run-{}", uuid::Uuid::new_v4().simple()));
                let (path, _) = self.discovery.locate(&self.admin, &moved).await?;
                self.apply(path, &moved).await?
            }
            applied => applied?,
        };
        if manifest.kind() == Kind::Namespace.name() {
            self.new_namespaces.insert(manifest.name().into());
        } else if let Ok(CustomResourceDefinition { spec, .. }) = CustomResourceDefinition::deserialize(&stored) {
            self.new_kinds.insert((spec.group, spec.names.kind));
        }
        proposal.compare(live.as_ref(), &stored);
        Ok(())
    }

    async fn try_space(&mut self, manifest: &Manifest, delete: bool, proposal: &mut Proposal) -> Result<(), Error> {
        let key = match manifest.name().parse::<DnsLabel>() {
            Ok(name) => Key::local(&self.plane, Kind::Namespace, &name),
            Err(error) => {
                proposal.refuse(error);
                return Ok(());
            }
        };
        let namespace = self.admin.get(&Path::from(&key)).await?;
        (proposal.key, proposal.namespace) = (Some(key), String::new());
        match namespace {
            namespace if delete => {
                let is_space = |namespace: &Value| Space::from_platform(namespace).is_ok_and(|it| it.is_space());
                proposal.action = deletion(manifest, namespace.filter(is_space).as_ref());
            }
            None => {
                let (path, _) = self.discovery.locate(&self.admin, manifest).await?;
                match self.apply(path, manifest).await {
                    Err(invalid) if matches!(invalid.code(), Some(400 | 422)) => proposal.refuse(invalid),
                    // Any other refusal depends on accounts and clusters, which earlier manifests may be about to
                    // change. Ignore it here: the simulation decides whether the Space is refused.
                    _ => {
                        self.new_namespaces.insert(manifest.name().into());
                        proposal.compare(None, &manifest.object);
                    }
                }
            }
            Some(namespace) => match berth_views::preview::edit(&namespace, &manifest.object) {
                Ok(edit) => {
                    // Only a Space's metadata can change.
                    let [old, new] = [edit.old, edit.new].map(|mut space| {
                        space
                            .as_object_mut()
                            .into_iter()
                            .for_each(|fields| fields.retain(|field, _| field == "metadata"));
                        space
                    });
                    proposal.compare(Some(&old), &new);
                    proposal.body = edit.patch;
                }
                Err(refusal) => proposal.refuse(refusal),
            },
        }
        Ok(())
    }

    /// Returns what the plane would store.
    async fn apply(&self, path: Path, manifest: &Manifest) -> Result<Value, Error> {
        let publisher = self.admin.as_bus_user(&DnsLabel::fixed(ADMIN));
        Ok(publisher.apply(&path.with("dryRun", "All"), &manifest.object).await?.1)
    }

    /// The key of a manifest's object, if the services read its kind in this plane.
    fn key_of(&self, manifest: &Manifest, namespace: &str) -> Option<Key> {
        let is_its_kind = |kind: &&Kind| kind.name() == manifest.kind() && kind.api_version() == manifest.api_version();
        match Kind::stored_in(&self.plane).iter().find(is_its_kind)? {
            Kind::RoleBinding => MemberBindingSpec::key(namespace, manifest.name()).ok(),
            kind => Key::new(&self.plane, *kind, namespace, manifest.name()).ok(),
        }
    }
}

/// What deleting a manifest's object would do. A manifest that was exported with a uid deletes only the object with
/// that uid, and not a later one of the same name.
fn deletion(manifest: &Manifest, live: Option<&Value>) -> Action {
    let is_meant = |live: &Value| manifest.uid.as_deref().is_none_or(|uid| live.uid() == Some(uid));
    if live.is_some_and(is_meant) { Action::Delete } else { Action::Unchanged }
}
