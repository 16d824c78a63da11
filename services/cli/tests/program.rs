//! Tests of the `berth` program that need no servers. Because this file exists, `cargo test` also builds the program,
//! which the scenarios in the `tests` crate run.

use std::{path::Path, process::Command};

use berth_host::files;

const PROGRAM: &str = env!("CARGO_BIN_EXE_berth");

#[test]
fn generated_files_are_up_to_date() {
    let (fresh, checkout) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let arguments = ["generate", "deploy", "--docs", "docs"];
    assert!(Command::new(PROGRAM).args(arguments).current_dir(fresh.path()).status().unwrap().success());
    for folder in ["deploy/crds", "deploy/policies/generated", "deploy/helm/berth/files", "docs/kinds"] {
        let contents = |root: &Path| {
            files::entries(&root.join(folder))
                .iter()
                .map(|file| (file.file_name().unwrap().to_owned(), std::fs::read(file).unwrap()))
                .collect::<Vec<_>>()
        };
        assert!(contents(fresh.path()) == contents(&checkout), "{folder} is out of date; run `make generate`");
    }
}

fn help(path: &[&str]) -> String {
    String::from_utf8(Command::new(PROGRAM).args(path).arg("--help").output().unwrap().stdout).unwrap()
}

/// The commands that a help text lists, under any heading that starts with "Commands".
fn listed_commands(help: &str) -> Vec<&str> {
    let groups = help.split("\n\n").filter(|group| group.starts_with("Commands"));
    let names = groups.flat_map(|group| group.lines().skip(1).filter_map(|line| line.split_whitespace().next()));
    names.filter(|name| *name != "help").collect()
}

#[test]
fn every_command_has_an_example() {
    fn check(path: &[&str]) -> usize {
        let help = help(path);
        let commands = listed_commands(&help);
        if commands.is_empty() {
            assert!(help.contains(&format!("berth {}", path.join(" "))) && help.contains("Example"), "{help}");
            return 1;
        }
        commands.into_iter().map(|command| check(&[path, &[command]].concat())).sum()
    }
    assert!(check(&[]) > 50);
}

#[test]
fn the_help_puts_every_command_into_a_group() {
    let help = help(&[]);
    assert!(help.contains("Commands for users of clusters:\n  request ") && !help.contains("Commands:"), "{help}");
}

#[test]
fn each_shell_gets_completions_for_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script =
            String::from_utf8(Command::new(PROGRAM).args(["completion", shell]).output().unwrap().stdout).unwrap();
        assert!(script.contains("explain") && script.contains("all-namespaces"), "{shell}: {script}");
    }
    let complete = r#"source <("$0" completion bash); COMP_WORDS=(berth dash); COMP_CWORD=1; _berth berth dash berth; echo "${COMPREPLY[@]}""#;
    assert_eq!(Command::new("bash").args(["-c", complete, PROGRAM]).output().unwrap().stdout, b"dashboard\n");
}

#[test]
fn an_endless_backup_or_bus_context_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        (&["restore", "-", "--yes"][..], "it is not a file of `berth backup`"),
        (&["restore", "/dev/zero", "--yes"], "it is not a file of `berth backup`"),
        (&["release", "mine", "--bus", "/dev/zero"], "the bus context /dev/zero: it has more than"),
    ] {
        let zeros = std::fs::File::open("/dev/zero").unwrap();
        let output =
            Command::new(PROGRAM).args(arguments).env("BERTH_DIR", folder.path()).stdin(zeros).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && printed.contains(cause), "{arguments:?}: {printed}");
    }
}
