//! Groups the commands in `berth --help` by who uses them. clap can give headings to flags, but not to commands.

use clap::Command;

const GROUPS: [(&str, &str); 6] = [
    (
        "for users of clusters",
        "request run load snapshot extend release kubeconfig credential publish login logout whoami completion",
    ),
    ("for looking at the fleet", "get explain tree events diff audit usage dashboard"),
    (
        "for the platform's admin",
        "access user plane group import bundle cordon drain uncordon label annotate delete config",
    ),
    ("for whoever installs Berth", "install-tools up down status scale logs doctor init generate"),
    ("for recovery", "backup restore confirm adopt destroy force-delete"),
    ("that run one service", "watcher scheduler access-granter tenancy views provider"),
];

/// Sets a help template that lists the commands in groups. A command that no group names is listed at the end.
pub fn in_groups(program: Command) -> Command {
    let mut rest: Vec<&Command> = program.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    let width = rest.iter().map(|command| command.get_name().len()).max().unwrap_or_default();
    let line = |command: &Command| {
        format!("  {:width$}  {}\n", command.get_name(), command.get_about().cloned().unwrap_or_default())
    };
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (audience, names) in GROUPS {
        let mut take = |name| Some(rest.remove(rest.iter().position(|command| command.get_name() == name)?));
        let lines: String = names.split(' ').filter_map(&mut take).map(line).collect();
        template += &format!("Commands {audience}:\n{lines}\n");
    }
    if !rest.is_empty() {
        template += &format!("Commands:\n{}\n", rest.into_iter().map(line).collect::<String>());
    }
    program.help_template(template + "Options:\n{options}{after-help}")
}
