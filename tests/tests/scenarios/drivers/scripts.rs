//! The logic of the kind and k3d drivers, against scripts that imitate those tools. This does not show that the real
//! tools behave like the scripts.

use std::{fs, os::unix::fs::symlink};

use berth_host::files;
use berth_tests::*;

#[tokio::test]
async fn kind_and_k3d_drivers_never_hand_out_a_half_made_or_stopped_cluster_and_keep_a_finished_one() {
    for (driver, step) in [("kind", "node"), ("k3d", "node"), ("k3d", "network")] {
        let scratch = tempfile::tempdir().unwrap();
        let file = |name: &str| scratch.path().join(name);
        for tool in ["kind", "k3d", "docker"] {
            symlink(root().join("tests/drivers/scripted-tools"), file(tool)).unwrap();
        }
        symlink(berth_host::find_program("jq").unwrap(), file("jq")).unwrap();
        fs::write(file("input"), json!({"cluster": {"spec": {}}, "parameters": {}}).to_string()).unwrap();
        let command = |verb| {
            let mut command = tokio::process::Command::new(root().join("deploy/drivers").join(driver));
            command.arg(verb).current_dir(&scratch).stdin(fs::File::open(file("input")).unwrap());
            command.env("PATH", format!("{}:{}", scratch.path().display(), std::env::var("PATH").unwrap()));
            command.env("BERTH_CLUSTER", "dev-1");
            command
        };
        let cut_off_a_creation = async || {
            fs::write(file("cut-off"), step).unwrap();
            fails(&mut command("ensure")).await;
            fs::remove_file(file("cut-off")).unwrap();
        };
        let delete = async || {
            succeeds(&mut command("delete")).await;
            let is_gone = !file("node").exists() && !file("network").exists();
            assert!(is_gone && files::entries(&file("volumes")).is_empty(), "{driver} leaves something behind");
        };

        cut_off_a_creation().await;
        assert_eq!(succeeds(&mut command("ensure")).await, "running\n", "{driver}, cut off after its {step}");
        fs::write(file("node"), "stopped\n").unwrap();
        assert_eq!(succeeds(&mut command("ensure")).await, "running\n", "{driver}, stopped");
        assert_eq!(fs::read_to_string(file("created")).unwrap(), "dev-1\n", "{driver} made a finished cluster again");
        delete().await;
        cut_off_a_creation().await;
        delete().await;
    }
}
