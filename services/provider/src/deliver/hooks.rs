//! Runs a chart's hooks when Helm would: one at a time, by weight, each until it has finished.

use berth_kube::{ObjectExt, ObjectMutExt, Resource};
use berth_model::{Reason, kinds::Reach};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

use super::{
    error::PassError,
    item::{Item, describe},
    pass::Pass,
    release::Release,
};

const HOOK: &str = "helm.sh/hook";
/// Annotation on a hook's object: the [`Release::run`] and the event, such as `pre-install`, that it was created for.
/// It distinguishes the current hook from an earlier one of the same name.
const RUN: &str = "berth.dev/hook-run";

pub(super) fn is_hook(object: &Value) -> bool {
    object.annotation(HOOK).is_some()
}

fn annotation_lists(object: &Value, annotation: &str, word: &str) -> bool {
    object
        .annotation(annotation)
        .is_some_and(|words| words.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(word)))
}

/// Whether a hook has succeeded; `None` while it runs. A hook that is neither a Job nor a Pod has succeeded as soon as
/// it exists.
fn outcome(live: &Value) -> Option<bool> {
    let (succeeded, failed) = match live.kind() {
        "Job" => (live.condition("Complete").is_true(), live.condition("Failed").is_true()),
        "Pod" => {
            let phase = live.status_as::<PodStatus>().ok()?.phase?;
            (phase == "Succeeded", phase == "Failed")
        }
        _ => (true, false),
    };
    (succeeded || failed).then_some(succeeded)
}

impl Pass<'_> {
    /// Runs the hooks of an event, such as `pre-install`, continuing where the last pass stopped. It returns `Ok` only
    /// when all have succeeded, and [`PassError::Waiting`] while one is still running.
    pub(super) async fn run_hooks(&self, release: &mut Release, event: &str) -> Result<(), PassError> {
        if let Some((_, message)) = release.failure.as_ref().filter(|(failed, _)| failed == event) {
            return Err(PassError::Refused(Reason::HookFailed, message.clone()));
        }
        let manifests: Vec<Value> = release
            .objects
            .iter()
            .filter(|object| annotation_lists(object, HOOK, event) && !release.done.contains(event))
            .cloned()
            .collect();
        let mut hooks = self.resolve(manifests).await?;
        self.check_within_space(&hooks)?;
        hooks.sort_by_cached_key(|hook| {
            (
                hook.body
                    .annotation("helm.sh/hook-weight")
                    .and_then(|weight| weight.parse::<i64>().ok())
                    .unwrap_or_default(),
                hook.reference.name.clone(),
            )
        });
        for hook in &hooks {
            let step = format!("{event} hook {}", describe(&hook.reference));
            if release.done.contains(&step) {
                continue;
            }
            if !self.run_hook(hook, release, event, &step).await? {
                let remedy = if event.ends_with("delete") { "" } else { ". Change the chart or its values" };
                let message = format!("the {step} has failed{remedy}");
                if annotation_lists(&hook.body, "helm.sh/hook-delete-policy", "hook-failed") {
                    release.failure = Some((event.into(), message.clone()));
                    self.save_release(release).await?;
                    self.delete_hook(hook).await?;
                }
                return Err(PassError::Refused(Reason::HookFailed, message));
            }
            release.done.insert(step);
            self.save_release(release).await?;
        }
        for hook in hooks
            .iter()
            .rev()
            .filter(|hook| annotation_lists(&hook.body, "helm.sh/hook-delete-policy", "hook-succeeded"))
        {
            self.delete_hook(hook).await?;
        }
        if !hooks.is_empty() {
            release.done.insert(event.into());
            self.save_release(release).await?;
        }
        Ok(())
    }

    /// Creates a hook's object unless this run already has, and returns whether the hook has succeeded. While it is
    /// still running, the result is [`PassError::Waiting`].
    async fn run_hook(&self, hook: &Item, release: &Release, event: &str, step: &str) -> Result<bool, PassError> {
        let (spec, run) = (&self.delivery.spec, &*format!("{} {event}", release.run));
        let waiting = || PassError::Waiting(format!("waiting for the {step}"));
        let live = match self.api.get(&hook.path()).await? {
            Some(live) if live.annotation(RUN) == Some(run) => live,
            old => {
                if let Some(old) = old {
                    // Delete the object that has the hook's name, whoever owns it. Otherwise a member of the space
                    // could block a mandatory chart's upgrades by creating an object with that name.
                    if release.is_installed
                        && spec.space.is_some()
                        && spec.reach != Reach::Member
                        && hook.resource.namespaced
                    {
                        self.confirm_delivery().await?;
                        self.delete(&hook.resource, &hook.reference, &old).await?;
                    } else {
                        self.check_owner(hook, &old)?;
                        self.delete_hook(hook).await?;
                    }
                    if hook.resource != Resource::CRDS && self.api.get(&hook.path()).await?.is_some() {
                        return Err(waiting());
                    }
                }
                let mut body = hook.body.clone();
                body.set_annotation(RUN, run);
                // Keep a finished Job for at least five minutes. With a shorter TTL, Kubernetes could delete it before
                // the worker has seen its result, and the hook would run again.
                if let Some(ttl) = body.pointer_mut("/spec/ttlSecondsAfterFinished") {
                    *ttl = ttl.as_u64().map(|seconds| seconds.max(300)).into();
                }
                self.confirm_delivery().await?;
                self.api_for(hook)
                    .apply(&hook.path(), &body)
                    .await
                    .map_err(|error| PassError::from(error).about(&hook.reference))?
                    .1
            }
        };
        outcome(&live).ok_or_else(waiting)
    }

    async fn delete_hook(&self, hook: &Item) -> Result<(), PassError> {
        // Like Helm, never delete a CRD, because that would delete all of its custom resources.
        let live =
            self.api.get(&hook.path()).await?.filter(|live| self.is_own(live) && hook.resource != Resource::CRDS);
        let Some(live) = live else { return Ok(()) };
        self.confirm_delivery().await?;
        self.delete(&hook.resource, &hook.reference, &live).await
    }
}
