//! What a plane would store for a manifest. The plane itself is asked, in a dry run under the field manager of
//! `berth publish`, so its defaults, its validation and the fields that an apply drops all show.

use std::collections::BTreeSet;

use berth_bus::accounts::ADMIN;
use berth_kube::{Api, Discovery, Error};
use berth_model::{
    DnsLabel, Key, Kind,
    kinds::{MemberBindingSpec, VERSION, VIEWS},
    manifest::Manifest,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    fields::{self, Field},
    services::Services,
    spaces,
    world::World,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    Delete,
    Unchanged,
    Refused,
}

/// What becomes of one object of the file.
#[derive(Serialize)]
pub struct Proposal {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub action: Action,
    pub fields: Vec<Field>,
    /// Why it would be refused.
    pub message: String,
    /// Where it is kept, if it is of a kind that the services read.
    #[serde(skip)]
    pub key: Option<Key>,
    /// The new object, or the merge patch.
    #[serde(skip)]
    body: Value,
}

pub struct Plane {
    name: DnsLabel,
    admin: Api,
    discovery: Discovery,
    /// The namespaces and the groups' kinds that earlier objects of the file would make.
    made: BTreeSet<String>,
}

impl Plane {
    pub fn new(name: DnsLabel, admin: Api) -> Self {
        Self { name, admin, discovery: Discovery::default(), made: BTreeSet::new() }
    }

    /// Fails only if the plane gives no answer.
    pub async fn propose(&mut self, mut manifest: Manifest, delete: bool) -> anyhow::Result<Proposal> {
        let mut proposal = Proposal {
            kind: manifest.kind().into(),
            namespace: manifest.namespace().unwrap_or_default().into(),
            name: manifest.name().into(),
            action: Action::Unchanged,
            fields: vec![],
            message: String::new(),
            key: None,
            body: Value::Null,
        };
        // Views keeps these under other kinds.
        if manifest.api_version() == format!("{VIEWS}/{VERSION}") && self.name.is_platform() {
            match manifest.kind() {
                "Account" => manifest.object["apiVersion"] = json!(Kind::Account.api_version()),
                "Space" => return self.space(&manifest, delete, proposal).await,
                _ => {}
            }
        }
        match self.ask(&manifest, delete, &mut proposal).await {
            // A schema's complaint comes with status 500.
            Err(error) if error.code().is_none() => return Err(error.into()),
            Err(error) => (proposal.action, proposal.message) = (Action::Refused, error.to_string()),
            Ok(()) => {}
        }
        Ok(proposal)
    }

    async fn ask(&mut self, manifest: &Manifest, delete: bool, proposal: &mut Proposal) -> Result<(), Error> {
        let group = manifest.api_version().split('/').next().unwrap_or_default();
        let located = self.discovery.locate(&self.admin, manifest).await;
        if located.is_err() && self.made.contains(&format!("{group}/{}", manifest.kind())) {
            proposal.compare(None, manifest.object.clone());
            return Ok(());
        }
        let ((path, namespace), user) = (located?, self.admin.as_bus_user(&DnsLabel::fixed(ADMIN)));
        proposal.namespace = namespace;
        let is_read = |kind: &&Kind| kind.name() == manifest.kind() && kind.api_version() == manifest.api_version();
        proposal.key = Kind::stored_in(&self.name).iter().find(is_read).and_then(|kind| match kind {
            Kind::RoleBinding => MemberBindingSpec::key(&proposal.namespace, manifest.name()).ok(),
            _ => Key::new(&self.name, *kind, &proposal.namespace, manifest.name()).ok(),
        });
        let live = self.admin.get(&path).await?;
        if delete {
            proposal.delete(manifest, live);
            return Ok(());
        }
        let stored = match user.apply(&path.with("dryRun", "All"), &manifest.object).await {
            // A dry run makes no namespace, so the object is tried in one that exists, under a name that is free.
            Err(error) if error.lacks_namespace() && self.made.contains(&proposal.namespace) => {
                let mut moved = Manifest::new(manifest.object.clone());
                moved.object["metadata"]["namespace"] = json!("default");
                moved.object["metadata"]["name"] = json!(format!("dry-run-{}", uuid::Uuid::new_v4().simple()));
                let (path, _) = self.discovery.locate(&self.admin, &moved).await?;
                user.apply(&path.with("dryRun", "All"), &moved.object).await?.1
            }
            applied => applied?.1,
        };
        match (manifest.kind(), &stored["spec"]) {
            ("Namespace", _) => self.made.extend([manifest.name().into()]),
            ("CustomResourceDefinition", spec) => {
                let names = spec["group"].as_str().zip(spec["names"]["kind"].as_str());
                self.made.extend(names.map(|(group, kind)| format!("{group}/{kind}")));
            }
            _ => {}
        }
        proposal.compare(live, stored);
        Ok(())
    }

    async fn space(&mut self, manifest: &Manifest, delete: bool, mut proposal: Proposal) -> anyhow::Result<Proposal> {
        let key = match manifest.name().parse::<DnsLabel>() {
            Ok(name) => Key::local(&self.name, Kind::Namespace, &name),
            Err(error) => return Ok(Proposal { action: Action::Refused, message: error.to_string(), ..proposal }),
        };
        let live = self.admin.get(&(&key).into()).await?;
        (proposal.key, proposal.namespace) = (Some(key), String::new());
        match live {
            live if delete => proposal.delete(manifest, live.filter(spaces::is_space)),
            None => {
                // Views' other refusals depend on accounts and clusters, which the file may be about to change.
                let (path, _) = self.discovery.locate(&self.admin, manifest).await?;
                let tried = self
                    .admin
                    .as_bus_user(&DnsLabel::fixed(ADMIN))
                    .apply(&path.with("dryRun", "All"), &manifest.object)
                    .await;
                if let Some(error) = tried.err().filter(|error| matches!(error.code(), Some(400 | 422))) {
                    return Ok(Proposal { action: Action::Refused, message: error.to_string(), ..proposal });
                }
                self.made.insert(manifest.name().into());
                proposal.compare(None, manifest.object.clone());
            }
            Some(live) => match spaces::change(&live, &manifest.object) {
                Ok([old, new]) => {
                    proposal.compare(Some(old), new);
                    // No planner reads what a member may change.
                    proposal.body = json!({});
                }
                Err(refusal) => (proposal.action, proposal.message) = (Action::Refused, refusal),
            },
        }
        Ok(proposal)
    }
}

impl Proposal {
    fn compare(&mut self, live: Option<Value>, stored: Value) {
        let (old, new) = (live.as_ref().map(fields::authored), fields::authored(&stored));
        self.fields = fields::between(old.as_ref().unwrap_or(&Value::Null), &new);
        (self.action, self.body) = match old {
            None => (Action::Create, new),
            Some(_) if self.fields.is_empty() => (Action::Unchanged, Value::Null),
            Some(old) => (Action::Change, fields::patch(&old, &new)),
        };
    }

    /// An exported manifest deletes only the object that it was exported from.
    fn delete(&mut self, manifest: &Manifest, live: Option<Value>) {
        if live.is_some_and(|live| manifest.uid.as_ref().is_none_or(|uid| live["metadata"]["uid"] == **uid)) {
            self.action = Action::Delete;
        }
    }

    pub fn enact(&mut self, world: &mut World, services: &mut Services) -> anyhow::Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        match self.action {
            Action::Create if self.kind == "Space" && world.get(key).is_none() => {
                if let Err(refusal) = spaces::create(world, services, key, &self.body)? {
                    (self.action, self.message, self.fields) = (Action::Refused, refusal, vec![]);
                }
            }
            Action::Create if world.get(key).is_none() => world.create(key, &self.body),
            Action::Create | Action::Change => world.patch(key, &self.body),
            Action::Delete => world.delete(key),
            Action::Unchanged | Action::Refused => {}
        }
        Ok(())
    }
}
