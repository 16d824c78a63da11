//! `berth explain`.

use berth_inspect::{Health, explain::Explanation, select::ResourceArg};
use berth_install::StateFolder;
use berth_model::Kind;

use super::{
    args::ScopeArgs,
    own::{self, UserArgs},
};
use crate::ui::{self, Output};

/// Explain an object's status: the root cause, and the remedy
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth explain clusterrequest/mine\n  berth explain cluster/prod-eu -o json")]
pub struct Explain {
    /// The object
    #[arg(required = true, num_args = 1..=2, value_name = "KIND/NAME")]
    words: Vec<String>,
    /// The form of the explanation
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    own: UserArgs,
}

impl Explain {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (arg, scope) = (ResourceArg::parse(&self.words.join("/"))?, self.scope.to_scope());
        if let Some(client) = self.own.connect(state, &self.scope).await? {
            let is_request = |kind: &Kind| matches!(kind, Kind::ClusterRequest | Kind::AccessRequest);
            let fleet =
                own::fleet(&client, arg.kind_to_read().filter(|kind| !is_request(kind)).map(|kind| vec![kind])).await?;
            return self.print(Explanation::for_non_admin(&fleet, &scope.find_one(&fleet, &arg)?));
        }
        let (mut source, mut fleet) = self.scope.source.open(state, None).await?;
        // Waiting for heartbeats takes a second, so skip it for a healthy object. A Cluster needs them even then,
        // because it stays Ready when its worker dies.
        let key = scope.find_one(&fleet, &arg);
        if !key.is_ok_and(|key| fleet.status(&key).health == Health::Fine && key.kind() != Kind::Cluster) {
            source.track_heartbeats(state, &mut fleet).await;
        }
        // Look the object up again, because a worker that has no clusters appears only once its heartbeats have been
        // read.
        self.print(Explanation::of(&fleet, &scope.find_one(&fleet, &arg)?))
    }

    fn print(&self, explanation: Explanation) -> anyhow::Result<()> {
        ui::data(match self.output {
            Output::Json => format!("{:#}", serde_json::to_value(explanation)?),
            Output::Text => explanation.to_string(),
        })
    }
}
