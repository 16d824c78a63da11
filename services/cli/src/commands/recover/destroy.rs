//! `berth destroy`.

use anyhow::ensure;
use berth_model::{Key, Kind, kinds::Tenancy, well_known};

use super::{
    operator::{Named, Operator, OperatorArgs},
    orphan::{Orphan, unbound},
};
use crate::ui;
use berth_install::Home;

/// Remove something that `berth get orphans` lists, with its data
///
/// Whatever has an owner is refused. Without --yes, it only says what would go.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth destroy stray/dev-x1y2-4fq7zkna-m2c8wd5e --yes
  berth destroy space/payments --yes")]
pub struct Destroy {
    /// KIND/NAME, where KIND is stray, cluster, access, delivery or space
    orphan: Named,
    /// Do it
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

impl Destroy {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let operator = &Operator::new(home, self.operator).await?;
        let announce = async |key: &Key, what: String| {
            ensure!(self.yes, "this would remove {what}. Nothing was changed; add --yes to go on");
            operator.audit("discarded", key, &format!("an operator removes {what}")).await?;
            ui::acting(format!("removing {what}"));
            anyhow::Ok(())
        };
        match Orphan::find(operator, &self.orphan).await? {
            Orphan::Stray(stray) => {
                let object = stray.object.as_deref().and_then(|object| object.split_once('/'));
                let (namespace, name) = object.unwrap_or(("clusters", &stray.identity));
                let key = Key::platform(Kind::Cluster, namespace, name)?;
                announce(&key, format!("the stray cluster in {}", stray.place)).await?;
                stray.destroy(&home.folder).await?;
                ui::done("it is gone");
                return Ok(());
            }
            Orphan::Cluster(cluster, missing) => {
                let is_disposable = cluster.spec.tenancy == Tenancy::Exclusive
                    || cluster.is_warm()
                    || cluster.meta.label(well_known::DELETE_WITHOUT_REQUESTS) == Some("true");
                let is_needed = cluster.tenants().count() > missing.len()
                    || cluster.meta.has_finalizer(well_known::SPACES_FINALIZER)
                    || !is_disposable;
                if is_needed {
                    let what =
                        format!("the places of {} missing requests on {}, which stays", missing.len(), cluster.key);
                    announce(&cluster.key, what).await?;
                } else {
                    let (key, mark) = (&cluster.key, well_known::PROTECTED);
                    ensure!(!cluster.meta.flag(mark), "{key} is protected. Remove {mark} from it first");
                    announce(key, format!("{key} and its real cluster")).await?;
                    operator.delete(&cluster).await?;
                }
                operator.change(&cluster, |latest| unbound(latest, &missing)).await?;
            }
            Orphan::Home(access) => {
                let namespace = access.spec.home_namespace.as_deref().unwrap_or_default();
                announce(&access.key, format!("the namespace {namespace} in {}", access.spec.cluster)).await?;
                operator.delete(&access).await?;
            }
            Orphan::Delivery(delivery) => {
                let what = format!("the objects of {} in {}", delivery.key, delivery.spec.cluster);
                announce(&delivery.key, what).await?;
                operator.delete(&delivery).await?;
            }
            Orphan::Space(space) => {
                announce(&space.key, format!("the space {} with its workloads", space.key.name())).await?;
                operator.delete(&space).await?;
            }
        }
        ui::done("the services carry it out; `berth get orphans` shows what is left");
        Ok(())
    }
}
