//! A user's way to a plane: through the bus, or straight to its API server. One file is enough for either.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{
    Bus,
    events::{Action, ObjectReport, Report},
    fetch::{Fetch, Fetched, Miss},
};
use berth_kube::{Api, Discovery, Resource};
use berth_model::{DnsLabel, Kind, manifest, well_known};
use serde_json::{Value, json};

use berth_install::{Home, compose::bus::read_context};

#[derive(clap::Args)]
pub struct ClientArgs {
    /// A bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
    /// A plane's kubeconfig, to go without the bus
    #[arg(long, value_name = "FILE", conflicts_with = "plane")]
    kubeconfig: Option<PathBuf>,
    /// The plane [default: the context's, or platform]
    #[arg(long)]
    plane: Option<DnsLabel>,
}

enum Way {
    Bus { bus: Box<Bus>, plane: DnsLabel, user: DnsLabel },
    Plane(Api),
}

pub struct Client {
    way: Way,
    /// The namespace that the file names, or `default`.
    pub namespace: String,
    /// The flags that make the same client again, from any folder.
    pub flags: Vec<String>,
}

fn flag(name: &str, file: &Path) -> anyhow::Result<String> {
    Ok(format!("--{name}={}", std::path::absolute(file)?.display()))
}

impl Client {
    pub async fn open(home: &Home, args: &ClientArgs) -> anyhow::Result<Self> {
        let existing = |file: PathBuf| file.exists().then_some(file);
        let context = args.bus.clone().or_else(|| existing(home.bus_context())).filter(|_| args.kubeconfig.is_none());
        if let (Some(plane), None, Some(settings)) = (&args.plane, &args.bus, home.read_settings()?) {
            let known: Vec<&str> = settings.planes.keys().map(|plane| &**plane).collect();
            ensure!(known.contains(&&**plane), "there is no plane named {plane}, only {}", known.join(", "));
        }
        if let Some(file) = context {
            return Self::through_bus(&file, args.plane.clone()).await;
        }
        let own = existing(home.kubeconfig(&args.plane.clone().unwrap_or_else(DnsLabel::platform)));
        let usual = || existing(std::env::var_os("KUBECONFIG")?.into()).filter(|_| args.plane.is_none());
        let Some(file) = args.kubeconfig.clone().or(own).or_else(usual) else {
            bail!(
                "{} holds neither bus.json nor a kubeconfig. Run `berth up`, set BERTH_DIR, or pass --bus or --kubeconfig",
                home.folder.display()
            );
        };
        let api = Api::trusting(Some(&file)).await?;
        let served =
            Discovery::default().resource(&api, &Kind::ClusterRequest.api_version(), Kind::ClusterRequest.name()).await;
        served.with_context(|| format!("{} does not lead to a running plane of Berth", file.display()))?;
        Ok(Self { flags: vec![flag("kubeconfig", &file)?], namespace: api.namespace().into(), way: Way::Plane(api) })
    }

    async fn through_bus(file: &Path, plane: Option<DnsLabel>) -> anyhow::Result<Self> {
        let context = &read_context(file)?;
        let or = |text: &str, default: &str| if text.is_empty() { default.to_owned() } else { text.to_owned() };
        let plane: DnsLabel = plane.map_or_else(|| or(&context.plane, "platform").parse(), Ok)?;
        ensure!(
            context.plane.is_empty() || context.plane == *plane,
            "{} belongs to plane {}, not to {plane}",
            context.user,
            context.plane
        );
        let user = context.user.parse().context("the context's user is not a bus user")?;
        let bus = Bus::connect(context).await.context("is Berth running? `berth up` starts it")?;
        Ok(Self {
            flags: vec![flag("bus", file)?, format!("--plane={plane}")],
            way: Way::Bus { bus: bus.into(), plane, user },
            namespace: or(&context.namespace, "default"),
        })
    }

    /// The name under which the plane knows this user.
    pub async fn user(&self) -> anyhow::Result<String> {
        Ok(match &self.way {
            Way::Bus { user, .. } => format!("{}{user}", well_known::BUS_USER_PREFIX),
            Way::Plane(api) => api.user().await?,
        })
    }

    /// Goes on in the platform plane, and returns the plane so far. A kubeconfig has to be the platform's already.
    pub fn turn_to_platform(&mut self) -> DnsLabel {
        match &mut self.way {
            Way::Bus { plane, .. } => std::mem::replace(plane, DnsLabel::platform()),
            Way::Plane(_) => DnsLabel::platform(),
        }
    }

    /// Applies or deletes the objects of one file.
    pub async fn publish(&self, action: Action, file: Vec<u8>, patience: Duration) -> anyhow::Result<Report> {
        let api = match &self.way {
            Way::Bus { bus, plane, user } => return bus.publish(plane, user, action, file, patience).await,
            Way::Plane(api) => api,
        };
        let (discovery, mut reports) = (Discovery::default(), Vec::new());
        let manifests = match manifest::parse(&file) {
            Ok(manifests) => manifests,
            Err(refusal) => return Ok(Report::refused(refusal)),
        };
        for manifest in manifests {
            let mut namespace = String::new();
            let result = discovery.submit(api, api, &manifest, action == Action::Delete, &mut namespace).await;
            let (ok, message) = (result.is_ok(), result.map_or_else(|error| error.to_string(), String::from));
            reports.push(ObjectReport {
                kind: manifest.kind().into(),
                name: manifest.name().into(),
                namespace,
                ok,
                message,
            });
        }
        Ok(Report::of(reports))
    }

    /// Like [`Self::publish`], and a refusal is an error.
    pub async fn submit(&self, action: Action, objects: &[Value], patience: Duration) -> anyhow::Result<()> {
        let report = self.publish(action, json!(objects).to_string().into(), patience).await?;
        anyhow::ensure!(report.ok, "{}", report.message);
        Ok(())
    }

    /// Reads a request, with its kubeconfig if that is asked for and it has one.
    pub async fn fetch(&self, kind: Kind, namespace: &str, name: &str, kubeconfig: bool) -> Fetched {
        let api = match &self.way {
            Way::Plane(api) => api,
            Way::Bus { bus, plane, user } => {
                let fetch = Fetch {
                    api_version: None,
                    kind: kind.name().into(),
                    namespace: Some(namespace.into()),
                    name: name.into(),
                    kubeconfig,
                };
                return bus.fetch(plane, user, &fetch).await;
            }
        };
        let read = async {
            let Some(object) = api.get(&Resource::from(kind).object(namespace, name)).await? else {
                return Ok(Fetched::miss(Miss::NotFound, ""));
            };
            Ok(Fetched {
                ok: true,
                kubeconfig: if kubeconfig { api.granted_kubeconfig(&object).await? } else { None },
                object: Some(object),
                ..Fetched::default()
            })
        };
        read.await.unwrap_or_else(|error: berth_kube::Error| {
            Fetched::miss(if error.is_outage() { Miss::Unavailable } else { Miss::Refused }, error.to_string())
        })
    }
}
