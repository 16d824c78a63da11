//! What the program can show without servers. This test also makes `cargo test` build it for the scenarios.

use std::{path::Path, process::Command};

use berth_host::files;

const PROGRAM: &str = env!("CARGO_BIN_EXE_berth");

#[test]
fn deploy_is_up_to_date() {
    let (fresh, deploy) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy"));
    assert!(Command::new(PROGRAM).arg("generate").arg(fresh.path()).status().unwrap().success());
    for folder in ["crds", "helm/berth/files"] {
        let contents = |root: &Path| {
            files::entries(&root.join(folder))
                .iter()
                .map(|file| (file.file_name().unwrap().to_owned(), std::fs::read(file).unwrap()))
                .collect::<Vec<_>>()
        };
        assert!(contents(fresh.path()) == contents(&deploy), "deploy/{folder} is out of date; run `make generate`");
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
