//! A state folder, a queue and a backup that an earlier release wrote open in this one.
//!
//! `tests/fixtures/README.md` says what the recordings hold, and how to add one.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use berth_host::files;
use berth_model::Time;
use berth_tests::*;
use chrono::{TimeDelta, Utc};
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

/// Each release's archive.
fn recordings() -> Vec<PathBuf> {
    let folders = files::entries(&root().join("tests/fixtures")).into_iter().filter(|entry| entry.is_dir());
    let archives: Vec<PathBuf> = folders.map(|folder| folder.join("recording.tar.xz")).collect();
    assert!(!archives.is_empty());
    archives
}

/// Unpacks a recording into the scratch folder of an installation that has not started.
async fn unpack(recording: &Path) -> Berth {
    println!("{}", recording.display());
    let berth = Berth::unstarted();
    let mut tar = tool("tar");
    succeeds(tar.args(["--no-same-owner", "-xJf"]).arg(recording).current_dir(berth.scratch.path())).await;
    berth
}

/// Maps each port in a recording to a free one, because something else on this machine may be using the recorded port.
struct Ports(BTreeMap<u64, u16>);

impl Ports {
    fn for_state_folder(folder: &Path) -> Self {
        let read = |file: &Path| files::read_json::<Value>(file).unwrap().unwrap();
        let records = walk(folder).into_iter().filter(|file| file.ends_with("control-plane.json"));
        let mut recorded: Vec<Value> = records.map(|record| read(&record)["port"].take()).collect();
        recorded.extend(read(&folder.join("settings.json"))["ports"].as_object().unwrap().values().cloned());
        let free = || berth_host::free_port(Ipv4Addr::LOCALHOST.into()).unwrap();
        Self(recorded.iter().map(|port| (port.as_u64().unwrap(), free())).collect())
    }

    /// Replaces each recorded port that follows `:` or `: `, as in a URL, JSON or NATS' configuration. All ports have
    /// five digits, so the length stays the same and a backup's encoding stays valid.
    fn replace_in(&self, bytes: &mut [u8]) {
        for start in 0..bytes.len().saturating_sub(5) {
            let (before, rest) = bytes.split_at_mut(start);
            if (before.ends_with(b":") || before.ends_with(b": ")) && !rest[5].is_ascii_digit() {
                let number = str::from_utf8(&rest[..5]).ok().and_then(|digits| digits.parse().ok());
                if let Some(port) = number.and_then(|number: u64| self.0.get(&number)) {
                    rest[..5].copy_from_slice(port.to_string().as_bytes());
                }
            }
        }
    }

    /// Replaces the ports in the configuration files. The data of etcd and NATS stays as it was recorded.
    fn replace_in_state_folder(&self, folder: &Path) {
        let is_configuration = |file: &PathBuf| {
            let name = file.to_string_lossy();
            [".json", ".conf", "kubeconfig"].iter().any(|ending| name.ends_with(ending))
        };
        for file in walk(folder).into_iter().filter(is_configuration) {
            let mut bytes = std::fs::read(&file).unwrap();
            self.replace_in(&mut bytes);
            files::write(&file, bytes).unwrap();
        }
    }

    /// Replaces the ports in a backup's raw bytes, and updates the checksum at its end. Decoding and encoding the
    /// backup would turn it into one of this release.
    fn replace_in_backup(&self, file: &Path) {
        let mut bytes = std::fs::read(file).unwrap();
        bytes.truncate(bytes.len() - SHA256_OUTPUT_LEN);
        self.replace_in(&mut bytes);
        files::write(file, [&bytes[..], digest(&SHA256, &bytes).as_ref()].concat()).unwrap();
    }
}

/// Whether a value has every field of a recorded one. A later release may add fields.
fn contains(present: &Value, recorded: &Value) -> bool {
    match recorded.as_object() {
        Some(fields) => fields.iter().all(|(name, field)| contains(&present[name], field)),
        None => present == recorded,
    }
}

/// Asserts that each recorded object is still the same object, with its spec, its finalizers and its cluster.
async fn assert_objects_are_whole(berth: &Berth) {
    for name in ["platform", "tenant"] {
        let (plane, file) = (berth.plane(name).await, berth.scratch.path().join(format!("expected/{name}.json")));
        let list: Value = files::read_json(&file).unwrap().unwrap();
        let objects = list["items"].as_array().unwrap();
        assert!(!objects.is_empty());
        for recorded in objects {
            let (kind, name) = (Kind::named(text(&recorded["kind"])).unwrap(), name_of(&recorded["metadata"]));
            let present = plane.get(kind, &name).await.unwrap_or_else(|| panic!("{kind:?} {name} is lost"));
            assert!(present["metadata"]["deletionTimestamp"].is_null(), "{present}");
            assert_eq!(tenants(&present), tenants(recorded), "{kind:?} {name}");
            for field in ["/metadata/uid", "/metadata/annotations/berth.dev~1identity", "/spec", "/status/cluster"] {
                let [now, then] = [&present, recorded].map(|object| object.pointer(field).unwrap_or(&Value::Null));
                assert!(then.is_null() || contains(now, then), "{kind:?} {name}: {field} was {then}, and is {now}");
            }
        }
    }
}

/// Asserts that the files that the team was given still let it make requests.
async fn assert_team_is_served(berth: &Berth, team_files: &Path) {
    let tenant = berth.plane("tenant").await;
    for (flag, file) in [("bus", "bus.json"), ("kubeconfig", "kubeconfig")] {
        let name = format!("shop/by-{flag}");
        berth.file("request.json", request(&name, "unknown").to_string());
        succeeds(berth.command(&format!("publish -f request.json --{flag}")).arg(team_files.join(file))).await;
        tenant.await_message(Kind::ClusterRequest, &name, "unknown purpose").await;
    }
}

fn audit_entries(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asserts that the audit log begins with these entries.
async fn assert_audit_log_begins_with(berth: &Berth, recorded: &[Value]) {
    let present = audit_entries(&berth.ok("audit -o json").await);
    let is_whole =
        present.len() >= recorded.len() && present.iter().zip(recorded).all(|(now, then)| contains(now, then));
    assert!(is_whole, "the audit log was {recorded:#?}, and is {present:#?}");
}

/// Reads the recorded audit log with only a NATS server running, before a watcher starts and can cause old entries to
/// be dropped.
async fn assert_audit_log_is_readable(berth: &Berth, recorded: &[Value]) {
    let mut nats = tool("nats-server");
    let mut nats = nats.args(["-c", "bus/nats.conf", "-l", "by-hand.log"]).current_dir(&berth.folder).spawn().unwrap();
    until("NATS serves the audit log", async || berth.command("audit").output().await.unwrap().status.success()).await;
    assert_audit_log_begins_with(berth, recorded).await;
    signal(nats.id().unwrap() as i32, Signal::INT);
    in_time(nats.wait()).await.unwrap();
}

async fn assert_queued_events_are_applied_in_order(berth: &Berth) {
    let (platform, tenant) = (berth.plane("platform").await, berth.plane("tenant").await);
    platform.await_message(Kind::ClusterRequest, "queued", "unknown purpose").await;
    tenant.await_message(Kind::ClusterRequest, "shop/queued", "unknown purpose").await;
    tenant.gone(Kind::ClusterRequest, "shop/withdrawn").await;
}

async fn assert_cluster_and_space_serve(berth: &Berth) {
    let (platform, tenant) = (berth.plane("platform").await, berth.plane("tenant").await);
    let name = tenant.assigned("shop/mine").await;
    let servers = berth.servers(&platform.phase(Kind::Cluster, &name, "Ready").await);
    let server = servers.public_url().unwrap();
    platform.wait(Kind::Cluster, &name, |cluster| cluster["status"]["apiServer"] == server).await;
    assert_eq!(berth.local_clusters().len(), 1);

    // Until the worker has replaced it, the request's Secret has the recorded port and an expired token.
    let holder = eventually("the recorded request gives access", async || {
        let login = Login { server: server.clone(), ..tenant.granted("shop/mine").await.login };
        let holder = Plane::of(&login.to_yaml("cluster", "user")).await;
        holder.api.list(&Resource::NAMESPACES.within("")).await.map(|_| holder)
    })
    .await;
    for namespace in ["default", "lab"] {
        let data = holder.find(Resource::CONFIG_MAPS, namespace, "data").await;
        assert_eq!(data.unwrap()["data"], json!({"written": "before"}));
    }

    // A change to the quota reaches the space, so this release manages what the recorded one delivered.
    platform.patch(Kind::AccountQuota, "team", json!({"spec": {"quota": {"hard": {"pods": "5"}}}})).await;
    holder.await_object(Resource::QUOTAS, "lab", "berth-team", |quota| quota["spec"]["hard"]["pods"] == "5").await;
    assert!(holder.as_user("ana").may_list(Resource::CONFIG_MAPS, "lab").await);
    eventually("the member sees the space", async || {
        let space = platform.as_user("ana").api.get(&views("spaces").object("", "lab")).await;
        if matches!(&space, Ok(Some(space)) if space["status"]["state"] == "Ready") { Ok(()) } else { Err(space) }
    })
    .await;
    platform.patch(Kind::AccountQuota, "team", json!({"spec": {"quota": {"hard": {"pods": "3"}}}})).await;
}

#[tokio::test]
async fn an_upgrade_loses_no_object_cluster_queued_event_or_audit_entry() {
    for recording in recordings() {
        let berth = unpack(&recording).await;
        std::fs::rename(berth.scratch.path().join("state"), &berth.folder).unwrap();
        Ports::for_state_folder(&berth.folder).replace_in_state_folder(&berth.folder);
        // `berth up` may write the team's files again, and the team still has the old ones.
        for file in ["bus.json", "kubeconfig"] {
            berth.file(&format!("shop/{file}"), berth.read(format!("users/shop/{file}")));
        }
        let audit = audit_entries(&berth.read(berth.scratch.path().join("expected/audit.jsonl")));
        assert!(!audit.is_empty());
        assert_audit_log_is_readable(&berth, &audit).await;

        berth.ok("up --workers 1").await;
        assert_queued_events_are_applied_in_order(&berth).await;
        assert_cluster_and_space_serve(&berth).await;
        assert_team_is_served(&berth, &berth.scratch.path().join("shop")).await;
        assert_objects_are_whole(&berth).await;

        // The stream keeps entries for 90 days, so an older recording's are gone. Its sequence numbers then still show
        // that it was not created again.
        if Utc::now() - text(&audit[0]["time"]).parse::<Time>().unwrap() < TimeDelta::days(89) {
            assert_audit_log_begins_with(&berth, &audit).await;
        }
        let (admin, _) = connect(&berth.folder.join("bus.json")).await;
        let stream = async_nats::jetstream::with_prefix(admin, "berth.js").get_stream("BERTH_AUDIT").await.unwrap();
        if stream.cached_info().state.first_sequence <= audit.len() as u64 {
            let first = stream.get_raw_message(1).await.unwrap();
            assert!(contains(&serde_json::from_slice(&first.payload).unwrap(), &audit[0]), "the stream was made anew");
        }
    }
}

#[tokio::test]
async fn an_earlier_releases_backup_restores_into_an_empty_folder() {
    for recording in recordings() {
        let berth = unpack(&recording).await;
        let [state, backup] = ["state", "backup"].map(|name| berth.scratch.path().join(name));
        assert_says(berth.refuses("restore backup").await, "is whole");
        berth.ok("restore backup --check").await;
        let ports = Ports::for_state_folder(&state);
        ports.replace_in_state_folder(&state);
        ports.replace_in_backup(&backup);

        berth.ok("restore backup --yes").await;
        assert_team_is_served(&berth, &state.join("users/shop")).await;
        assert_objects_are_whole(&berth).await;
        // Without its admin credential, no worker could take the cluster back.
        let secrets = berth.plane("platform").await.all(Resource::SECRETS, "berth-system").await;
        let logins = secrets.iter().filter_map(|secret| berth_kube::secret_entries(secret).0.remove("kubeconfig"));
        let authorities: Vec<_> = logins.map(|login| Login::parse(login.as_bytes()).unwrap().ca).collect();
        let cluster = &files::entries(&state.join("clusters"))[0];
        assert_eq!(authorities, [Some(berth.read(cluster.join("ca.crt")))]);
    }
}
