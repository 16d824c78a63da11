//! What the program can show without servers. This test also makes `cargo test` build it for the scenarios.

use std::{path::Path, process::Command};

use berth_host::files;

const PROGRAM: &str = env!("CARGO_BIN_EXE_berth");

#[test]
fn generated_files_are_up_to_date() {
    let (fresh, checkout) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let arguments = ["generate", "deploy", "--docs", "docs"];
    assert!(Command::new(PROGRAM).args(arguments).current_dir(fresh.path()).status().unwrap().success());
    for folder in ["deploy/crds", "deploy/helm/berth/files", "docs/kinds"] {
        let contents = |root: &Path| {
            files::entries(&root.join(folder))
                .iter()
                .map(|file| (file.file_name().unwrap().to_owned(), std::fs::read(file).unwrap()))
                .collect::<Vec<_>>()
        };
        assert!(contents(fresh.path()) == contents(&checkout), "{folder} is out of date; run `make generate`");
    }
}

#[test]
fn every_command_has_an_example() {
    fn check(path: &[&str]) -> usize {
        let help = String::from_utf8(Command::new(PROGRAM).args(path).arg("--help").output().unwrap().stdout).unwrap();
        let Some((_, listed)) = help.split_once("Commands:\n") else {
            assert!(help.contains(&format!("berth {}", path.join(" "))) && help.contains("Example"), "{help}");
            return 1;
        };
        let commands =
            listed.lines().map_while(|line| line.split_whitespace().next()).filter(|command| *command != "help");
        commands.map(|command| check(&[path, &[command]].concat())).sum()
    }
    assert!(check(&[]) > 20);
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
