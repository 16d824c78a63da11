//! A chart as it was rendered for one cluster, and which of its hooks have run.
//!
//! Like Helm's own release record, it is stored in a Secret in that cluster. This has three benefits. Random passwords
//! that the chart generates stay the same when another worker takes over. They never pass through a plane or the bus.
//! And a cluster started from a snapshot of this one does not run the hooks again.

use std::collections::BTreeSet;

use anyhow::ensure;
use berth_kube::{ObjectMutExt, Path, Resource, opaque_secret, secret_value};
use berth_model::{
    Op, Reason, Secret, Write,
    json::to_text,
    kinds::{Helm, Reach},
    manifest::{self, packed},
    names, well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{error::PassError, helm, item::id_of, pass::Pass};

const NAMESPACE: &str = "kube-system";
const KEY: &str = "release";
/// The largest size of a compressed release, in bytes. A Secret holds at most 1 MiB.
const LARGEST: usize = 1_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Release {
    /// A hash of the chart's settings and namespace. The chart is rendered again only when this changes.
    version: String,
    /// A random id, which distinguishes this version's hook objects from earlier ones of the same name.
    pub run: String,
    pub is_upgrade: bool,
    /// Whether the objects of this version, or of an earlier one, have been applied.
    pub is_installed: bool,
    pub crds: Vec<Value>,
    /// All other objects, including hooks, in Helm's order.
    pub objects: Vec<Value>,
    /// The hook events, such as `pre-install`, and the individual hooks that have completed.
    pub done: BTreeSet<String>,
    /// The event and the message of a hook that has failed and was deleted, because its delete policy is `hook-failed`.
    pub failure: Option<(String, String)>,
}

fn refused(error: impl Into<anyhow::Error>) -> PassError {
    PassError::Refused(Reason::ErrorHelm, format!("{:#}", error.into()))
}

impl Pass<'_> {
    /// The name of the release's Secret. It does not depend on the cluster's name, so a cluster started from a snapshot
    /// finds the Secret that it has inherited.
    pub(super) fn release_name(&self) -> String {
        let spec = &self.delivery.spec;
        format!("berth-release-{}", names::long_hash(&[&spec.owner, &spec.source.namespace, &spec.source.name]))
    }

    fn release_path(&self) -> Path {
        Resource::SECRETS.object(NAMESPACE, &self.release_name())
    }

    /// Whether the cluster may hold a release Secret for this Delivery. That is possible even if the spec has no chart
    /// now, because it may have had one before.
    pub(super) fn may_have_release(&self) -> bool {
        self.delivery.spec.helm.is_some() || self.delivery.is_of_bundle() || self.delivery.spec.instance.is_some()
    }

    /// Whether a chart's objects were applied although no release Secret exists. Earlier releases of Berth did that,
    /// because they rendered charts in the tenancy service.
    async fn has_unrecorded_chart(&self) -> Result<bool, PassError> {
        let mut applied =
            self.delivery.status.detail.objects.iter().filter(|reference| reference.uid.is_some()).peekable();
        if applied.peek().is_none() {
            return Ok(false);
        }
        let non_chart: BTreeSet<_> =
            self.resolve_items(None).await?.0.iter().map(|item| id_of(&item.reference)).collect();
        Ok(applied.any(|reference| !non_chart.contains(&id_of(reference))))
    }

    /// Reads the release from its Secret in the cluster. It may be for an older version of the chart's settings.
    pub(super) async fn read_release(&self) -> Result<Option<Release>, PassError> {
        let stored = self.api.get(&self.release_path()).await?.and_then(|secret| secret_value(&secret, KEY));
        let damaged = |error| {
            refused(
                anyhow::Error::new(error)
                    .context(format!("the Secret {NAMESPACE}/{} is damaged. Delete it", self.release_name())),
            )
        };
        stored.map(|text| packed::unpack(&text)).transpose().map_err(damaged)
    }

    pub(super) async fn save_release(&self, release: &Release) -> Result<(), PassError> {
        let text = packed::pack(release).map_err(refused)?;
        if text.len() > LARGEST {
            return Err(refused(anyhow::anyhow!(
                "the chart's objects take over {LARGEST} bytes when compressed. Give its output to `berth bundle`"
            )));
        }
        self.confirm_delivery().await?;
        let secret = opaque_secret(NAMESPACE, &self.release_name(), &Secret([(KEY.into(), text)].into()));
        Ok(self.api.apply_as(&secret).await.map(drop)?)
    }

    pub(super) async fn delete_release(&self) -> Result<(), PassError> {
        Ok(self.api.delete_if(&self.release_path(), Preconditions::default()).await.map(drop)?)
    }

    /// The release for the Delivery's chart. If the cluster has no release for the current settings, this renders the
    /// chart and stores the result.
    pub(super) async fn current_release(&self, chart: &Helm) -> Result<Release, PassError> {
        let (version, old) = (names::digest(&to_text((chart, self.namespace()))), self.read_release().await?);

        let is_upgrade = match old {
            Some(old) if old.version == version => return Ok(old),
            Some(old) => old.is_installed,
            None => self.has_unrecorded_chart().await?,
        };
        let mut flags =
            helm::capabilities(&self.api).await.map_err(|error| PassError::Waiting(format!("{error:#}")))?;
        flags.extend(
            [format!("--namespace={}", self.namespace())].into_iter().chain(is_upgrade.then(|| "--is-upgrade".into())),
        );
        let helm::Rendered { mut crds, objects } = self.render(chart, flags).await.map_err(refused)?;
        // Helm creates the CRDs of a chart's `crds` folder, but never updates or deletes them. Do the same.
        crds.iter_mut().for_each(|crd| crd.set_annotation(well_known::IF_MISSING, "true"));
        let release = Release {
            version,
            run: berth_host::random_secret(),
            is_upgrade,
            is_installed: is_upgrade,
            crds,
            objects,
            ..Release::default()
        };
        self.save_release(&release).await.map(|()| release)
    }

    async fn render(&self, chart: &Helm, flags: Vec<String>) -> anyhow::Result<helm::Rendered> {
        let (repository, mut login) = (&chart.chart.repository, Secret::default());
        if repository.username.is_some() || repository.password.is_some() {
            login = self
                .worker
                .controller
                .write([Write::new(&self.delivery.key, Op::ReadSource)])
                .await?
                .secret
                .unwrap_or_default();
            // The watcher returns the credentials that the Bundle or Template refers to now, and it may have been
            // edited since this Delivery was written. Check the URL, so that a password is never sent to another
            // repository.
            ensure!(login.0.get("url") == Some(&repository.repo_url), "the chart's repository has changed");
        }
        let helm::Rendered { crds, objects } = helm::render(chart, login, flags).await?;
        let check = |objects: Vec<Value>| {
            let named =
                objects.into_iter().zip(1..).map(|(object, number)| (format!("the chart's object {number}"), object));
            // Validate each object separately. Hooks for different events may have the same name, and would be rejected
            // as duplicates if they were validated together.
            let each = named.map(|(path, object)| match &self.delivery.spec.space {
                Some(space) => {
                    let is_mandatory = self.delivery.spec.reach != Reach::Member;
                    manifest::confine([(path, object)], &space.name, is_mandatory)
                }
                None => manifest::Manifest::new(object.clone())
                    .check()
                    .map(|()| vec![object])
                    .map_err(|error| format!("{path}: {error}")),
            });
            each.collect::<Result<Vec<_>, _>>().map(|all| all.concat()).map_err(anyhow::Error::msg)
        };
        Ok(helm::Rendered { crds: check(crds)?, objects: check(objects)? })
    }
}
