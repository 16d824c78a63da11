//! `berth user`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_install::{Settings, StateFolder, operations};
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{DnsLabel, Kind, kinds::Account, well_known};
use serde::Serialize;

use crate::{
    client::{connect_platform, platform_at},
    ui::{self, Output},
};

/// Add a team, list the users, or off-board one
#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Give a team a namespace, a kubeconfig and a bus context. Either file is enough to request clusters
    #[command(after_help = "Example:
  berth user add payments --namespace payments
  berth request mine --purpose shared --bus .berth/users/payments/bus.json")]
    Add {
        /// The team's name
        name: DnsLabel,
        /// The namespace for its requests [default: its name]
        #[arg(short, long)]
        namespace: Option<DnsLabel>,
        /// The plane for its requests
        #[arg(long, default_value = "platform")]
        plane: DnsLabel,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
    /// List the teams, and the people who are members of an Account or own a request
    #[command(after_help = "Example:\n  berth user list")]
    List {
        /// The form of the list
        #[arg(short, long, default_value = "text")]
        output: Output,
    },
    /// Revoke a team's kubeconfig and bus context or, with --revoke, off-board any user. Their clusters stay
    #[command(after_help = "Examples:\n  berth user remove payments\n  berth user remove alice@example.com --revoke")]
    Remove {
        /// The name of the team or the person
        name: String,
        /// Also revoke each of their grants, take them out of every Account, and list what they still own
        #[arg(long)]
        revoke: bool,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
}

impl UserCommand {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Add { name, namespace, plane, kubeconfig } => {
                let namespace = namespace.unwrap_or_else(|| name.clone());
                let files = operations::add_team(state, &name, &plane, &namespace, kubeconfig.as_deref()).await?;
                ui::done(format!("{name} can request clusters in the namespace {namespace}. Hand over either file:"));
                ui::data(format!("{}\n{}", files.kubeconfig.display(), files.bus_context.display()))
            }
            Self::List { output } => list(state, output).await,
            Self::Remove { name, revoke: true, kubeconfig } => {
                offboard(state, well_known::person(&name), connect(kubeconfig.as_deref()).await?).await
            }
            Self::Remove { name, kubeconfig, .. } => {
                let team = name
                    .parse()
                    .ok()
                    .with_context(|| format!("there is no team named {name}. To off-board a person, add --revoke"))?;
                let namespace = operations::remove_team(state, &team, connect(kubeconfig.as_deref()).await?).await?;
                ui::done(format!(
                    "removed {name}. Access that it was granted to clusters lasts until its requests in the namespace {namespace} are deleted, or you run this again with --revoke"
                ));
                Ok(())
            }
        }
    }
}

/// Connects with the file of `--kubeconfig`. It may be a pipe, as it is under Compose, so it is read only once.
async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Option<Api>> {
    let Some(file) = kubeconfig else { return Ok(None) };
    let api = Api::trusting(Some(file)).await?;
    api.probe().await.context("the API server of --kubeconfig is not ready")?;
    Ok(Some(api))
}

/// Connects as admin to each plane whose admin kubeconfig is in the state folder. Any other plane is skipped with a
/// warning.
async fn planes(state: &StateFolder, settings: &Settings) -> Vec<(DnsLabel, Api)> {
    let mut planes = Vec::new();
    for plane in settings.planes.keys() {
        match state.admin(plane, None).await {
            Ok(api) => planes.push((plane.clone(), api)),
            Err(error) => ui::waiting(format!("the requests in plane {plane} are left out: {error:#}")),
        }
    }
    planes
}

async fn offboard(state: &StateFolder, name: &str, admin: Option<Api>) -> anyhow::Result<()> {
    ensure!(![well_known::ADMIN_USER, "admin"].contains(&name), "the installation's own user cannot be removed");
    let settings = state.open()?.1;
    let team = settings.users.iter().find(|(team, _)| ***team == *name);
    let team_scope = team.and_then(|(_, user)| user.scope.clone());
    let mut planes = planes(state, &settings).await;
    if let (Some((plane, _)), Some(api)) = (&team_scope, &admin)
        && planes.iter().all(|(known, _)| known != plane)
    {
        planes.push((plane.clone(), api.clone()));
    }
    let platform = match admin.clone().filter(|_| team_scope.as_ref().is_none_or(|(plane, _)| plane.is_platform())) {
        Some(api) => platform_at(api),
        None => connect_platform(state, None).await?,
    };
    // Revoke the team's own credentials first, or the team could request access again. If that fails, report the error
    // only after `offboard`, because the team's grants must be revoked in any case.
    let removed = match team {
        Some((team, _)) => operations::remove_team(state, team, admin).await.map(drop),
        None => Ok(()),
    };
    let done = platform.offboard(name, &planes, team_scope).await?;
    removed.context("its grants are revoked, but its own credentials still work")?;
    ensure!(
        team.is_some() || done.revoked + done.rotated + done.accounts.len() + done.still_owned.len() > 0,
        "{name} is no team, and has no grant, account or cluster. `berth user list` shows the names"
    );
    let summary = format!(
        "grants revoked: {}; shared tokens replaced: {}; accounts left: {}",
        done.revoked,
        done.rotated,
        done.accounts.len()
    );
    operations::audit_user(state, "off-boarded", name, summary.clone()).await;
    ui::done(format!("off-boarded {name}; {summary}"));
    if team.is_none() {
        ui::waiting(
            "disable them at the issuer too: while they can log in, their groups and RoleBindings let them ask again",
        );
    }
    if done.still_owned.is_empty() {
        return Ok(());
    }
    ui::waiting("they still own these ClusterRequests, which `berth release --force` ends:");
    let rows = done.still_owned.into_iter().map(|(plane, namespace, name)| [plane.to_string(), namespace, name]);
    ui::data(ui::table(&[["PLANE", "NAMESPACE", "NAME"].map(String::from)].into_iter().chain(rows).collect::<Vec<_>>()))
}

#[derive(Default, Serialize)]
struct User {
    name: String,
    /// For a team: its plane and its namespace.
    team: Option<String>,
    accounts: Vec<String>,
    requests: usize,
}

async fn list(state: &StateFolder, output: Output) -> anyhow::Result<()> {
    let (settings, mut users) = (state.open()?.1, BTreeMap::<String, User>::new());
    for (name, (plane, namespace)) in
        settings.users.iter().filter_map(|(name, user)| Some((name, user.scope.as_ref()?)))
    {
        users.entry(name.to_string()).or_default().team = Some(format!("{plane}/{namespace}"));
    }
    for (plane, api) in planes(state, &settings).await {
        for kind in [Kind::ClusterRequest, Kind::AccessRequest] {
            for owner in api
                .list(&Resource::from(kind).within(""))
                .await?
                .iter()
                .filter_map(|request| request.annotation(well_known::REQUESTER))
            {
                users.entry(well_known::person(owner).into()).or_default().requests += 1;
            }
        }
        for account in
            if plane.is_platform() { api.list(&Resource::from(Kind::Account).within("")).await? } else { vec![] }
        {
            for member in Account::from_platform(&account)?.spec.subjects.iter().filter(|member| !member.is_group()) {
                users
                    .entry(well_known::person(&member.principal()).into())
                    .or_default()
                    .accounts
                    .push(account.name().into());
            }
        }
    }
    let users: Vec<User> = users.into_iter().map(|(name, user)| User { name, ..user }).collect();
    if output == Output::Json {
        return ui::json_items(&users);
    }
    let rows = users.into_iter().map(|user| {
        [user.name, user.team.unwrap_or_default(), user.accounts.join(","), user.requests.to_string()]
            .map(ui::cell_or_dash)
    });
    ui::data(ui::table(
        &[["NAME", "TEAM-NAMESPACE", "ACCOUNTS", "REQUESTS"].map(String::from)]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>(),
    ))
}
