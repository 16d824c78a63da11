//! What the planes and the bus say.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use berth_bus::{Bus, subjects};
use berth_kube::{Api, Path, Resource};
use berth_model::{
    DnsLabel, Kind, brake, duration,
    kinds::{Cluster, VERSION, VIEWS},
};

use super::{Findings, host::at_least};
use berth_install::{Home, Hosting, Settings, compose::bus::read_context, processes};

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn check(findings: &mut Findings, home: &Home, settings: Option<&Settings>) {
    // Compose exports a kubeconfig for each plane that it runs.
    let folders = berth_host::files::entries(&home.folder.join("planes"));
    let tenant_planes = folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok());
    let exported = tenant_planes.chain([DnsLabel::platform()]).map(|plane| (plane, Hosting::Own)).collect();
    let planes = settings.map_or(&exported, |settings| &settings.planes);
    for (plane, hosting) in planes {
        let (kubeconfig, remedy) = match hosting {
            Hosting::Own => (home.kubeconfig(plane), findings.start.into()),
            Hosting::External => {
                (home.watcher_kubeconfig(plane), format!("Run `berth plane add {plane} --kubeconfig FILE` again"))
            }
        };
        let api = Api::trusting(Some(&kubeconfig)).await.map(|api| api.with_timeout(PATIENCE));
        let serves = async { serves(api.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?, plane).await };
        if findings.note(format!("plane {plane}"), serves.await, &remedy)
            && let (Ok(api), true, Hosting::Own) = (&api, plane.is_platform(), hosting)
        {
            let remedy = format!("{}. Until it is available, no namespace of the plane can be deleted", findings.start);
            findings.note(format!("APIService {VERSION}.{VIEWS}"), views(api).await, &remedy);
            findings.note("brake", brake_is_off(api).await, "`berth confirm` lists them, and its help says what to do");
            findings.note("brake's settings", brake_settings(api).await, "Correct or remove the annotation");
        }
    }

    let connect = async { Bus::connect(&read_context(&home.bus_context())?).await };
    let bus = match within(connect).await {
        Ok(bus) => bus,
        Err(error) => {
            findings.note("bus", Err(error), findings.start);
            return;
        }
    };
    findings.note("bus", at_least(&bus.server_version(), [2, 10]).map(|own| format!("NATS {own}")), "Upgrade NATS");
    let remedy =
        format!("{}. The plane's watcher makes the streams; `berth logs watcher` says why not", findings.start);
    for stream in [subjects::STATE_STREAM, subjects::AUDIT_STREAM] {
        let size = within(bus.stream_size(stream)).await.map(|size| format!("{size} messages"));
        findings.note(format!("stream {stream}"), size, &remedy);
    }
    for plane in planes.keys() {
        let synced = async {
            let marker = bus.plane_marker(plane).await.context("the stream holds nothing of it")?;
            ensure!(marker.synced, "it is not synced: {}", marker.message);
            Ok("it is synced".into())
        };
        findings.note(format!("state of plane {plane}"), within(synced).await, &remedy);
        if let Some(settings) = settings {
            findings.note(format!("queues of plane {plane}"), within(queues(home, settings, plane)).await, &remedy);
        }
    }
}

async fn within<T>(check: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(PATIENCE, check).await.context("there is no answer")?
}

async fn serves(api: &Api, plane: &DnsLabel) -> anyhow::Result<String> {
    api.probe().await?;
    let user = api.user().await.context("it refuses the kubeconfig")?;
    let about = api.get(&Path::fixed("/version")).await?.unwrap_or_default();
    let version = at_least(about["gitVersion"].as_str().unwrap_or_default(), [1, 31])?;
    for kind in Kind::stored_in(plane) {
        let first = Resource::from(*kind).within("").with("limit", "1");
        ensure!(api.get(&first).await?.is_some(), "it does not serve the kind {}", kind.name());
    }
    Ok(format!("Kubernetes {version} at {} serves Berth's kinds to {user}", api.endpoint().server))
}

async fn views(api: &Api) -> anyhow::Result<String> {
    let path = Path::fixed("/apis/apiregistration.k8s.io/v1/apiservices").join(&format!("{VERSION}.{VIEWS}"));
    let service = api.get(&path).await?.context("it is not registered")?;
    let mut conditions = service["status"]["conditions"].as_array().into_iter().flatten();
    let available = conditions.find(|condition| condition["type"] == "Available").context("it has no status yet")?;
    ensure!(
        available["status"] == "True",
        "it is not available: {}",
        available["message"].as_str().unwrap_or_default()
    );
    // The condition lags by up to half a minute.
    api.get(&Path::fixed("/apis").join(VIEWS).join(VERSION)).await.context("it does not answer")?;
    Ok("it is available".into())
}

async fn brake_is_off(api: &Api) -> anyhow::Result<String> {
    let clusters = api.list(&Resource::from(Kind::Cluster).within("")).await?;
    let clusters = clusters.iter().filter_map(|cluster| Cluster::from_platform(cluster).ok());
    let held = clusters.filter(|cluster| cluster.status.reason() == brake::BRAKED).count();
    ensure!(held == 0, "it holds {held} deleted clusters until someone confirms");
    Ok("it holds no cluster".into())
}

async fn brake_settings(api: &Api) -> anyhow::Result<String> {
    for config in api.list(&Resource::from(Kind::ProviderConfig).within("")).await? {
        let (name, mark) = (&config["metadata"]["name"], brake::LONG_LIVED_AFTER);
        if let Some(Err(error)) = config["metadata"]["annotations"][mark].as_str().map(duration::parse) {
            anyhow::bail!("{mark} on the ProviderConfig {name} is ignored: {error}");
        }
    }
    Ok("they can be read".into())
}

async fn queues(home: &Home, settings: &Settings, plane: &DnsLabel) -> anyhow::Result<String> {
    let (bus, mut waiting) = (processes::as_watcher(home, plane).await?, 0);
    for user in settings.users_of(plane) {
        waiting += bus.queued(plane, user).await.with_context(|| format!("{user} has none"))?;
    }
    Ok(format!("each bus user has one, and {waiting} events wait"))
}
