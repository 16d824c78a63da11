//! Checks the planes and the bus, by sending requests to them.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use berth_bus::{Bus, subjects};
use berth_install::{Hosting, Settings, StateFolder, compose::bus::read_context, processes};
use berth_kube::{Api, Path, Resource};
use berth_model::{
    DnsLabel, Kind, Reason, brake, duration,
    kinds::{ClusterSpec, ProviderConfigSpec, VERSION, VIEWS},
};
use k8s_openapi::{apimachinery::pkg::version::Info, kube_aggregator::pkg::apis::apiregistration::v1::APIService};

use super::{audit, report::Report, version::at_least, workers};
use crate::objects;

/// How long each check waits for its answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the checks. Under Compose there are no settings on the host, and the queues are not checked.
pub async fn check(report: &mut Report, state: &StateFolder, settings: Option<&Settings>) {
    // Compose exports a kubeconfig for each plane that it runs.
    let folders = berth_host::files::entries(&state.path.join("planes"));
    let tenant_planes = folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok());
    let exported = tenant_planes.chain([DnsLabel::platform()]).map(|plane| (plane, Hosting::Own)).collect();
    let planes = settings.map_or(&exported, |settings| &settings.planes);
    let mut platform = None;
    for (plane, hosting) in planes {
        let (kubeconfig, remedy) = match hosting {
            Hosting::Own => (state.kubeconfig(plane), report.start_remedy.into()),
            Hosting::External => {
                (state.watcher_kubeconfig(plane), format!("Run `berth plane add {plane} --kubeconfig FILE` again"))
            }
        };
        let api = Api::trusting(Some(&kubeconfig)).await.map(|api| api.with_timeout(TIMEOUT));
        let checked = async { check_plane(api.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?, plane).await };
        if report.add(format!("plane {plane}"), checked.await, &remedy) && plane.is_platform() {
            platform = api.ok();
        }
        if let (Some(api), true, Hosting::Own) = (&platform, plane.is_platform(), hosting) {
            let remedy =
                format!("{}. Until it is available, no namespace of the plane can be deleted", report.start_remedy);
            report.add(format!("APIService {VERSION}.{VIEWS}"), views(api).await, &remedy);
            report.add("brake", brake_is_off(api).await, "`berth confirm` lists them, and its help says what to do");
            report.add("brake's settings", brake_settings(api).await, "Correct or remove the annotation");
        }
    }

    let connect = async { Bus::connect(&read_context(&state.bus_context())?).await };
    let bus = match with_timeout(connect).await {
        Ok(bus) => bus,
        Err(error) => {
            report.add("bus", Err(error), report.start_remedy);
            return;
        }
    };
    report.add(
        "bus",
        at_least(&bus.server_version(), [2, 10]).map(|version| format!("NATS {version}")),
        "Upgrade NATS",
    );
    if let Some(platform) = &platform {
        workers::check(report, platform, &bus).await;
    }
    let remedy =
        format!("{}. The plane's watcher makes the streams; `berth logs watcher` says why not", report.start_remedy);
    for stream in [subjects::STATE_STREAM, subjects::AUDIT_STREAM] {
        let size = with_timeout(bus.stream_size(stream)).await.map(|size| format!("{size} messages"));
        report.add(format!("stream {stream}"), size, &remedy);
    }
    report.add("audit log", audit::check(&bus).await, audit::REMEDY);
    for plane in planes.keys() {
        let synced = async {
            let marker = bus.plane_marker(plane).await.context("the stream holds nothing of it")?;
            ensure!(marker.synced, "it is not synced: {}", marker.message);
            Ok("it is synced".into())
        };
        report.add(format!("state of plane {plane}"), with_timeout(synced).await, &remedy);
        if let Some(settings) = settings {
            report.add(format!("queues of plane {plane}"), with_timeout(queues(state, settings, plane)).await, &remedy);
        }
    }
}

async fn with_timeout<T>(check: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(TIMEOUT, check).await.context("there is no answer")?
}

/// Checks that a plane accepts the kubeconfig, is new enough, and has Berth's CRDs.
async fn check_plane(api: &Api, plane: &DnsLabel) -> anyhow::Result<String> {
    api.probe().await?;
    let user = api.user().await.context("it refuses the kubeconfig")?;
    let info: Option<Info> = api.get(&Path::fixed("/version")).await?.map(serde_json::from_value).transpose()?;
    let version = at_least(&info.unwrap_or_default().git_version, [1, 31])?;
    for kind in Kind::stored_in(plane) {
        let first = Resource::from(*kind).within("").with("limit", "1");
        ensure!(api.get(&first).await?.is_some(), "it does not serve the kind {}", kind.name());
    }
    Ok(format!("Kubernetes {version} at {} serves Berth's kinds to {user}", api.endpoint().server))
}

/// Checks the aggregated API that the views service provides.
async fn views(api: &Api) -> anyhow::Result<String> {
    let service = api.get_as::<APIService>("", &format!("{VERSION}.{VIEWS}")).await?.context("it is not registered")?;
    let mut conditions = service.status.and_then(|status| status.conditions).into_iter().flatten();
    let available = conditions.find(|condition| condition.type_ == "Available").context("it has no status yet")?;
    ensure!(available.status == "True", "it is not available: {}", available.message.unwrap_or_default());
    // The condition can be half a minute out of date, so ask the service too.
    api.get(&Path::fixed("/apis").join(VIEWS).join(VERSION)).await.context("it does not answer")?;
    Ok("it is available".into())
}

/// Checks that the brake, which guards against mass deletion, holds no cluster.
async fn brake_is_off(api: &Api) -> anyhow::Result<String> {
    let clusters = objects::list_valid::<ClusterSpec>(api).await?;
    let held = clusters.iter().filter(|cluster| cluster.status.reason() == Reason::Braked).count();
    ensure!(held == 0, "it holds {held} deleted clusters until someone confirms");
    Ok("it holds no cluster".into())
}

/// Checks that each ProviderConfig's annotation for the brake, if it has one, is a valid duration.
async fn brake_settings(api: &Api) -> anyhow::Result<String> {
    for config in objects::list_valid::<ProviderConfigSpec>(api).await? {
        let (name, annotation) = (config.key.name(), brake::LONG_LIVED_AFTER);
        if let Some(Err(error)) = config.meta.annotation(annotation).map(duration::parse) {
            anyhow::bail!("{annotation} on the ProviderConfig {name:?} is ignored: {error}");
        }
    }
    Ok("they can be read".into())
}

/// Checks that each bus user has a queue for events to this plane.
async fn queues(state: &StateFolder, settings: &Settings, plane: &DnsLabel) -> anyhow::Result<String> {
    let (bus, mut waiting) = (processes::as_watcher(state, plane).await?, 0);
    for user in settings.users_of(plane) {
        waiting += bus.queued(plane, user).await.with_context(|| format!("{user} has none"))?;
    }
    Ok(format!("each bus user has one, and {waiting} events wait"))
}
