//! One module for each command, or family of commands.

mod access;
mod audit;
mod bundle;
mod completion;
mod config;
mod container;
mod cordon;
mod down;
mod extend;
mod generate;
mod grants;
mod group;
mod help;
mod import;
mod inspect;
mod install_tools;
mod kubeconfig;
mod load;
mod login;
mod plane;
mod publish;
mod recover;
mod request;
mod run;
mod serve;
mod simulated_nodes;
mod snapshot;
mod status;
mod up;
mod usage;
mod user;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use berth_install::{StateFolder, compose};

/// Hands out Kubernetes clusters, and short-lived access to them.
#[derive(Parser)]
#[command(
    name = "berth",
    version,
    after_help = "Examples:
  berth up
  berth request mine --purpose dev > mine.kubeconfig
  berth run --purpose dev -- kubectl get namespaces
  berth release mine
  berth down"
)]
pub struct Cli {
    /// The state folder
    #[arg(long, global = true, env = "BERTH_DIR", default_value = ".berth")]
    dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Up(up::Up),
    Down(down::Down),
    Status(status::Status),
    Scale(up::Scale),
    Publish(publish::Publish),
    Request(request::Request),
    Release(request::Release),
    Extend(extend::Extend),
    Run(run::Run),
    Load(load::Load),
    Snapshot(snapshot::Snapshot),
    Kubeconfig(kubeconfig::Kubeconfig),
    Credential(kubeconfig::Credential),
    #[command(subcommand)]
    Access(access::AccessCommand),
    Audit(audit::Audit),
    Usage(usage::Usage),
    Login(login::Login),
    /// Forget the login
    #[command(after_help = "Example:\n  berth logout")]
    Logout,
    Whoami(login::Whoami),
    #[command(hide = true)]
    LoginToken,
    Completion(completion::Completion),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Recover(recover::Command),
    Import(import::Import),
    Bundle(bundle::Bundle),
    /// Close a cluster to new tenants, list those that are left, and remove it once it is empty
    #[command(after_help = "Example:\n  berth drain clusters/shared-urf5rng2")]
    Drain(cordon::Cordon),
    /// Stop placing new tenants on a cluster
    #[command(after_help = "Example:\n  berth cordon clusters/shared-urf5rng2")]
    Cordon(cordon::Cordon),
    /// Open a cordoned or draining cluster again
    #[command(after_help = "Example:\n  berth uncordon clusters/shared-urf5rng2")]
    Uncordon(cordon::Cordon),
    #[command(subcommand)]
    Config(config::Config),
    #[command(subcommand)]
    Plane(plane::Plane),
    #[command(subcommand)]
    User(user::UserCommand),
    #[command(subcommand)]
    Group(group::Group),
    Init(up::Init),
    InstallTools(install_tools::InstallTools),
    Generate(generate::Generate),
    Watcher(serve::Watcher),
    /// Run the scheduler, or a further replica of it
    #[command(after_help = "Example:\n  berth scheduler --bus scheduler.json --health 127.0.0.1:8080")]
    Scheduler(serve::Common),
    /// Run the access-granter, or a further replica of it
    #[command(after_help = "Example:\n  berth access-granter --bus access-granter.json")]
    AccessGranter(serve::Common),
    /// Run the tenancy service, or a standby for it
    #[command(after_help = "Example:\n  berth tenancy --bus tenancy.json")]
    Tenancy(serve::Common),
    Views(serve::Views),
    Provider(serve::Provider),
    #[command(subcommand, hide = true)]
    Container(container::Container),
    #[command(hide = true)]
    SimulatedNodes(simulated_nodes::SimulatedNodes),
    #[command(hide = true)]
    WakeProxy,
    #[command(hide = true)]
    Supervise(serve::Supervise),
}

impl Cli {
    /// Parses the program's arguments. It exits if they are wrong, or ask for help.
    pub fn from_arguments() -> Self {
        let parsed =
            help::in_groups(Self::command()).try_get_matches().and_then(|matches| Self::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| {
            // The usual code, 2, would look like the failure of the command that `berth run` runs.
            let is_run = Self::command()
                .ignore_errors(true)
                .try_get_matches()
                .is_ok_and(|matches| matches.subcommand_name() == Some("run"));
            let _ = error.print();
            std::process::exit(if is_run && error.use_stderr() { run::OWN_FAILURE.into() } else { error.exit_code() })
        })
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let state = &StateFolder { path: std::path::absolute(self.dir)? };
        // Make new files private. The servers that Berth starts inherit the umask, so their files are private too. The
        // commands below keep the user's umask, because their files belong to the user's own work.
        if !matches!(self.command, Command::Run(_) | Command::InstallTools(_) | Command::Generate(_)) {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        }
        if let Some(nodes) = state.read_settings().ok().flatten().and_then(|settings| settings.nodes) {
            berth_provider::drivers::use_docker_at(nodes.docker_host);
        }
        match self.command {
            Command::Run(command) => return Ok(command.run(state).await),
            Command::Publish(command) => return command.run(state).await,
            Command::Inspect(command) => command.run(state).await,
            Command::Recover(command) => command.run(state).await,
            Command::Up(command) => command.run(state).await,
            Command::Down(command) => command.run(state).await,
            Command::Status(command) => command.run(state).await,
            Command::Scale(command) => command.run(state).await,
            Command::Request(command) => command.run(state).await,
            Command::Release(command) => command.run(state).await,
            Command::Extend(command) => command.run(state).await,
            Command::Snapshot(command) => command.run(state).await,
            Command::WakeProxy => {
                match berth_host::ControlPlane::self_contained(&std::env::current_dir()?).serve_wake_proxy().await? {}
            }
            Command::Load(command) => command.run(state).await,
            Command::Kubeconfig(command) => command.run(state).await,
            Command::Credential(command) => command.run(state).await,
            Command::Access(command) => command.run(state).await,
            Command::Audit(command) => command.run(state).await,
            Command::Usage(command) => command.run(state).await,
            Command::Login(command) => command.run(state).await,
            Command::Logout => login::logout(state),
            Command::LoginToken => login::print_token(state).await,
            Command::Whoami(command) => command.run(state).await,
            Command::Bundle(command) => command.run(state).await,
            Command::Drain(command) => command.drain(state).await,
            Command::Import(command) => command.run(state).await,
            Command::Cordon(command) => command.run(state, true).await,
            Command::Uncordon(command) => command.run(state, false).await,
            Command::Completion(command) => command.run(Self::command()),
            Command::Config(command) => command.run(),
            Command::Plane(command) => compose::administer(state, command.run(state)).await,
            Command::User(command) => compose::administer(state, command.run(state)).await,
            Command::Group(command) => compose::administer(state, command.run(state)).await,
            Command::Init(command) => command.run(state).await,
            Command::InstallTools(command) => command.run(),
            Command::Generate(command) => command.run(),
            Command::Watcher(command) => command.run(state).await,
            Command::Scheduler(common) => {
                berth_scheduler::run(common.start(state, berth_bus::Role::Scheduler).await?).await
            }
            Command::AccessGranter(common) => {
                common
                    .start(state, berth_bus::Role::Granter)
                    .await?
                    .share(berth_access_granter::Granter, berth_access_granter::Task::plane)
                    .await
            }
            Command::Tenancy(common) => berth_tenancy::run(common.start(state, berth_bus::Role::Tenancy).await?).await,
            Command::Views(command) => command.run(state).await,
            Command::Provider(command) => command.run(state).await,
            Command::Container(command) => command.run(state).await,
            Command::Supervise(command) => command.run(state).await,
            Command::SimulatedNodes(command) => command.run().await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
