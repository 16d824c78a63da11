//! What a request asks for, checked against its purpose.

use berth_model::{
    Explanation, Known, Readiness, Reason, Selector, Time, duration,
    kinds::{Cluster, ClusterProfileSpec, ClusterRequest, Purpose, Ref, SchedulerConfigSpec, Scope, phase::PENDING},
    names, node_access, version, well_known,
};
use chrono::TimeDelta;

use crate::{accounts, fork, index::View};

/// The cluster that a request asks for, parsed from its purpose and its annotations.
pub(crate) struct DesiredCluster<'a> {
    pub request: &'a ClusterRequest,
    pub purpose: &'a Purpose,
    pub version: Option<&'a str>,
    /// The labels that the request asks for by annotation.
    labels: Selector,
    /// The purpose's selector and the SchedulerConfig's selector for clusters, which a cluster must match too.
    configured_selector: Selector,
    scope: Scope,
}

/// When a request expires.
pub(crate) struct Lifetime {
    pub ends: Time,
    /// The purpose's `maxTTL`, if that sets the expiry because the request asks for a longer time to live, or for none.
    pub limit: Option<TimeDelta>,
}

/// Whether the scheduler handles a request at all. It skips one with the annotation `openmcp.cloud/operation: ignore`,
/// but only until the purpose's `maxTTL`. A requester can set that annotation, and could otherwise keep a cluster for
/// ever.
pub(crate) fn is_handled(request: &ClusterRequest, settings: &SchedulerConfigSpec, now: Time) -> bool {
    let is_ignored = request.meta.is_ignored() && latest_end(request, settings).is_none_or(|end| now < end);
    !is_ignored && settings.selectors.requests.matches(&request.meta.labels)
}

fn max_ttl(request: &ClusterRequest, settings: &SchedulerConfigSpec) -> Option<TimeDelta> {
    duration::parse(settings.purpose_mappings.get(&request.spec.purpose)?.max_ttl.as_ref()?).ok()
}

/// The latest time at which a request expires under its purpose's `maxTTL`, whatever time to live it asks for.
pub(crate) fn latest_end(request: &ClusterRequest, settings: &SchedulerConfigSpec) -> Option<Time> {
    request.meta.creation_timestamp.checked_add_signed(max_ttl(request, settings)?)
}

/// The time to live that a request asks for.
pub(crate) fn asked_ttl(request: &ClusterRequest) -> Result<Option<TimeDelta>, String> {
    let asked = request.meta.annotation(well_known::TTL).map(duration::parse).transpose();
    asked.map_err(|error| format!("the annotation {}: {error}", well_known::TTL))
}

pub(crate) fn lifetime(request: &ClusterRequest, settings: &SchedulerConfigSpec) -> Option<Lifetime> {
    let asked = asked_ttl(request).ok().flatten();
    let limit = max_ttl(request, settings).filter(|limit| asked.is_none_or(|asked| asked > *limit));
    Some(Lifetime { ends: request.meta.creation_timestamp.checked_add_signed(limit.or(asked)?)?, limit })
}

impl<'a> DesiredCluster<'a> {
    /// Parses a request, or returns the status that says why it cannot be placed.
    pub fn of(request: &'a ClusterRequest, settings: &'a SchedulerConfigSpec) -> Result<Self, Readiness> {
        let (name, plane) = (&request.spec.purpose, request.key.plane());
        let Some(purpose) = settings.purpose_mappings.get(name) else {
            let known: Vec<&str> = settings
                .purpose_mappings
                .iter()
                .filter(|(_, purpose)| purpose.admits(plane))
                .map(|(name, _)| &**name)
                .collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            let message = Explanation::new(
                format!("unknown purpose {name:?}; known purposes: {known}"),
                "Ask for one of those, or add it to the SchedulerConfig \"default\"",
            );
            return Err(Readiness::stalled(PENDING, Reason::UnknownPurpose, message));
        };
        if !purpose.admits(plane) {
            let message = Explanation::new(
                format!("the purpose {name:?} is not open to plane {plane}"),
                "Add the plane to the purpose's planes, in the SchedulerConfig or in its ClusterPurpose",
            );
            return Err(Readiness::stalled(PENDING, Reason::PlaneNotAllowed, message));
        }
        let invalid = |message: Explanation| Readiness::stalled(PENDING, Reason::InvalidAnnotation, message);
        asked_ttl(request).map_err(|error| invalid(error.into()))?;
        let labels = request.meta.annotation(well_known::WANTED_LABELS).unwrap_or_default().parse();
        let labels = labels.map_err(|error| {
            invalid(Explanation::new(
                format!("the annotation {}: {error}", well_known::WANTED_LABELS),
                "Write it like region=eu,gpu",
            ))
        })?;
        let version = request.meta.annotation(well_known::WANTED_VERSION);
        if let Some(version) = version.filter(|version| version::numbers(version).is_none()) {
            return Err(invalid(
                format!("the annotation {}: {version:?} is not a version such as 1.34", well_known::WANTED_VERSION)
                    .into(),
            ));
        }
        Ok(Self {
            request,
            purpose,
            version,
            labels,
            configured_selector: purpose.selector.and(&settings.selectors.clusters),
            scope: settings.scope,
        })
    }

    /// Why the request may not have a new cluster from the template; `None` if it may. Only a template for Exclusive
    /// clusters with nodes is restricted, to the purpose's `teams`.
    pub fn node_refusal(&self, view: &View) -> Known<Option<Explanation>> {
        if !node_access::would_give_root(view, &self.purpose.template.spec)? {
            return Ok(None);
        }
        node_access::refusal(view, self.request, &self.request.spec.purpose, &self.purpose.teams)
    }

    /// The status to report if the request may not get a cluster now, because of the purpose's `teams`, its snapshot or
    /// its account; `None` if it may get one.
    pub fn refusal(&self, view: &View) -> Known<Option<Readiness>> {
        match self.node_refusal(view)? {
            Some(refusal) => Ok(Some(Readiness::stalled(PENDING, Reason::TeamNotAllowed, refusal))),
            None => Ok(fork::for_request(view, self)?.err().or(accounts::refusal(view, self.request, self.purpose)?)),
        }
    }

    /// Whether [`Self::refusal`] allows the request. It is false while the answer is unknown.
    pub fn is_allowed(&self, view: &View) -> bool {
        matches!(self.refusal(view), Ok(None))
    }

    /// The namespace in the platform plane in which a new Cluster for this request is created.
    pub fn namespace(&self) -> String {
        match (&*self.purpose.template.metadata.namespace, self.request.key.plane()) {
            ("", plane) if plane.is_platform() => self.request.key.namespace().into(),
            ("", plane) => names::shorten(&format!("berth-plane-{plane}"), 63),
            (namespace, _) => namespace.into(),
        }
    }

    /// Whether an existing cluster satisfies the request.
    pub fn accepts(&self, cluster: &Cluster) -> bool {
        self.objection(cluster).is_none()
    }

    /// Why an existing cluster does not satisfy the request; `None` if it does.
    pub fn objection(&self, cluster: &Cluster) -> Option<&'static str> {
        let running_version = cluster.meta.label(well_known::RUNNING_VERSION).or(cluster.spec.version());
        if !self.configured_selector.matches(&cluster.meta.labels) {
            Some("its labels do not match the SchedulerConfig's selectors")
        } else if !self.labels.matches(&cluster.meta.labels) {
            Some("it lacks the labels that the request asks for")
        } else if self
            .version
            .is_some_and(|wanted| !running_version.is_some_and(|running| version::satisfies(running, wanted)))
        {
            Some("it does not run the Kubernetes version that the request asks for")
        } else if self
            .request
            .snapshot_key()
            .flatten()
            .is_some_and(|key| cluster.meta.annotation(well_known::SNAPSHOT) != Some(&Ref::from(&key).to_string()))
        {
            Some("it was not started from the request's snapshot")
        } else {
            let is_in_scope = self.scope == Scope::Cluster
                || cluster.key.namespace() == self.namespace()
                || cluster.is_warm() && !self.purpose.is_shared();
            (!is_in_scope).then_some("it is in another namespace, and the SchedulerConfig's scope is Namespaced")
        }
    }

    /// Fails, with the cause, if a new cluster from the purpose's template would not satisfy the request.
    pub fn check_template(&self, view: &View) -> Result<(), Readiness> {
        let template = &self.purpose.template;
        if !self.labels.matches(&template.metadata.labels) {
            let message = format!(
                "no cluster with room has the labels in {}, and this purpose's new clusters would not either",
                well_known::WANTED_LABELS
            );
            return Err(Readiness::stalled(PENDING, Reason::NoMatchingCluster, message));
        }
        let Some(wanted) = self.version else { return Ok(()) };
        let profile = view.follow::<ClusterProfileSpec>(template.spec.profile_key()).ok().flatten();
        let offered: Vec<&str> =
            profile.iter().flat_map(|profile| &profile.spec.supported_versions).map(|offer| &*offer.version).collect();
        if offered.iter().any(|offer| version::satisfies(offer, wanted)) {
            return Ok(());
        }
        let offered = if offered.is_empty() { "no version".into() } else { offered.join(", ") };
        Err(Readiness::stalled(
            PENDING,
            Reason::UnsupportedVersion,
            format!("Kubernetes {wanted} was asked for, and the profile {} offers {offered}", template.spec.profile),
        ))
    }
}
