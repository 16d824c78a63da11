//! Keeps one ClusterProfile for each profile of a ProviderConfig.
//!
//! Neither a ClusterProfile nor its ProviderConfig is deleted while a cluster uses it, because they select the driver,
//! and only that driver can remove the cluster.

use berth_host::ServerOptions;
use berth_model::{Key, Kind, Known, Plan, Readiness, Reason, Write, kinds::*, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{
    index::{Term, View},
    job::Job,
    provider::Provider,
};
use crate::drivers::docker::parameters::Parameters;

/// The status of a ProviderConfig whose ClusterProfiles all exist. It reports invalid parameters now, and not only when
/// someone asks for a cluster. It stays Ready then, since its other profiles still work.
fn config_status(config: &ProviderConfig) -> Readiness {
    let error = |profile: &Profile| match config.spec.driver() {
        "docker" => Parameters::read(&profile.parameters).err(),
        "local" => ServerOptions::read(&profile.parameters).err(),
        _ => None,
    };
    match config.spec.profiles.iter().find_map(|profile| Some((&profile.name, error(profile)?))) {
        Some((name, error)) => {
            let message =
                format!("the profile {name} can make no cluster until its parameters are corrected: {error:#}");
            Readiness::stalled("Ready", Reason::InvalidParameters, message).still_ready()
        }
        None => Readiness::ready("Ready", Reason::Offered, "its profiles are on offer"),
    }
}

impl Provider {
    pub(super) fn plan_profiles(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let Some(config) = view.get::<ProviderConfigSpec>(key)?.filter(|config| !config.meta.is_ignored()) else {
            return Ok(Plan::idle());
        };
        // Only the group's first worker writes. Hosts may have different Kubernetes releases installed, and their
        // workers would keep overwriting each other's `supportedVersions`.
        if view.keys(Term::Workers).next().is_none_or(|first| first.name() != &*self.id) {
            return Ok(Plan::idle());
        }
        let is_deleting = config.meta.is_deleting();
        if let Some(write) = config.add_finalizer(well_known::PROVIDER_FINALIZER).filter(|_| !is_deleting) {
            return Ok(Plan::of([write]));
        }
        let wanted = if is_deleting { &[] } else { &config.spec.profiles[..] };
        let (mut plan, mut errors) = (Plan::idle(), Vec::new());
        for profile in wanted {
            match self.plan_profile(view, config, profile)? {
                Ok(write) => plan = plan.and(write),
                Err(error) => errors.push(error),
            }
        }
        for old in view.find::<ClusterProfileSpec>(Term::ProfilesOf(key.name().into())) {
            let name = old.key.name();
            match (wanted.iter().any(|profile| profile.name == name), || view.count(Term::Using(name.into()))) {
                (true, _) => {}
                (false, uses) if uses() == 0 => plan = plan.and((!old.meta.is_deleting()).then(|| old.delete())),
                (false, _) => errors.push(format!("the profile {name} stays until its clusters are deleted")),
            }
        }
        let config_write = match (errors.is_empty(), is_deleting) {
            (false, _) => {
                config.set_conditions(&Readiness::stalled("Stalled", Reason::ProfileInUse, errors.join("; ")), view.now)
            }
            _ if !plan.is_idle() => None,
            (true, true) => config.remove_finalizer(well_known::PROVIDER_FINALIZER),
            (true, false) => config.set_conditions(&config_status(config), view.now),
        };
        Ok(plan.and(config_write))
    }

    /// The write that creates or updates one ClusterProfile, if one is needed. The error says why it cannot exist.
    fn plan_profile(
        &self,
        view: &View,
        config: &ProviderConfig,
        profile: &Profile,
    ) -> Known<Result<Option<Write>, String>> {
        let key = match Key::platform(Kind::ClusterProfile, "", &profile.name) {
            Ok(key) => key,
            Err(error) => return Ok(Err(error.to_string())),
        };
        let runs_own_programs = config.spec.local.is_some() || config.spec.docker.is_some();
        let versions =
            if runs_own_programs && profile.versions.is_empty() { &self.versions } else { &profile.versions };
        let spec = ClusterProfileSpec {
            provider_ref: LocalRef { name: self.group.to_string() },
            provider_config_ref: LocalRef { name: config.key.name().into() },
            supported_versions: versions
                .iter()
                .map(|version| SupportedVersion { version: version.clone(), deprecated: false })
                .collect(),
        };
        let parameters = Value::from(profile.parameters.clone()).to_string();
        let metadata = ObjectMeta {
            annotations: Some([(well_known::PARAMETERS.into(), parameters.clone())].into()),
            ..ObjectMeta::default()
        };
        Ok(match view.get::<ClusterProfileSpec>(&key)? {
            None => Ok(Some(Write::create_with_spec(&key, metadata, &spec))),
            Some(old) if !self.serves(old) || old.spec.provider_config_ref != spec.provider_config_ref => {
                let ClusterProfileSpec { provider_ref, provider_config_ref, .. } = &old.spec;
                Err(format!(
                    "the profile {} belongs to {} of provider {}; choose another name",
                    profile.name, provider_config_ref.name, provider_ref.name
                ))
            }
            Some(old) if old.spec == spec && old.meta.annotation(well_known::PARAMETERS) == Some(&parameters) => {
                Ok(None)
            }
            Some(old) => Ok(Some(
                old.patch(json!({"metadata": metadata, "spec": {"supportedVersions": spec.supported_versions}})),
            )),
        })
    }
}
