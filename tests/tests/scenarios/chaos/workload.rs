//! Four simulated users who keep working through every fault. They make requests, grants, spaces and pods.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use async_nats::jetstream::{self, message::PublishMessage};
use berth_tests::*;
use fastrand::Rng;
use futures::future::OptionFuture;
use tokio::time::{sleep, timeout};

use super::{
    Log,
    check::Seen,
    rig::{Rig, SITES},
};

/// The number of request names. It is small, so that a name is reused while its previous object is still being deleted.
const REQUESTS: usize = 30;
/// No more events are published while this many are queued.
const BACKLOG: u64 = 15;
const GRANTS: usize = 6;
pub const SPACES: [&str; 4] = ["s0", "s1", "s2", "s3"];
const PURPOSES: [&str; 5] = ["few", "few", "few", "own", "hosted"];
/// The timeout of a user's call. The call may or may not have taken effect by then.
pub const CALL: Duration = Duration::from_secs(5);

pub struct Workload<'a> {
    pub rig: &'a Rig,
    pub log: &'a Log,
    /// Every token that was handed out, with the uid of its AccessRequest.
    pub tokens: RefCell<BTreeMap<String, (String, Login)>>,
}

impl Workload<'_> {
    /// Runs until it is dropped.
    pub async fn run(&self, mut rng: Rng) {
        let (rig, for_nodes) = (self.rig, rng.fork());
        tokio::join!(
            OptionFuture::from(rig.nodes.as_ref().map(|nodes| nodes.use_clusters(rig, self.log, for_nodes))),
            self.publish(rng.fork()),
            self.ask_for_access(rng.fork()),
            self.keep_spaces(rng.fork()),
            self.fill_spaces(rng.fork())
        );
    }

    async fn publish(&self, mut rng: Rng) {
        let bus = jetstream::new(connect(&self.rig.berth.folder.join("bus.json")).await.0);
        for number in 0_u64.. {
            sleep(Duration::from_millis(rng.u64(..1000))).await;
            if self.rig.bus.queued().await.is_ok_and(|queued| queued >= BACKLOG) {
                continue;
            }
            let named = |n: usize| request(&format!("r{n}"), PURPOSES[n % PURPOSES.len()]);
            let requests: Value = (0..rng.usize(1..4)).map(|_| named(rng.usize(..REQUESTS))).collect();
            let message = PublishMessage::build()
                .payload(requests.to_string().into())
                .message_id(number.to_string())
                .header("Berth-Action", if rng.bool() { "apply" } else { "delete" });
            self.log.push(Seen::Sent(number));
            let sent = async { bus.send_publish("berth.apply.platform.admin", message).await?.await };
            if let Ok(Ok(_)) = timeout(CALL, sent).await {
                self.log.push(Seen::Acknowledged(number));
            }
        }
    }

    async fn ask_for_access(&self, mut rng: Rng) {
        let plane = &self.rig.plane;
        loop {
            sleep(Duration::from_millis(rng.u64(..1000))).await;
            let (name, hosted) = (format!("g{}", rng.usize(..GRANTS)), 4 + 5 * rng.usize(..REQUESTS / 5));
            let mut grant = access(&name, &format!("r{hosted}"), "view");
            if rng.bool() {
                let cluster = json!({"name": SITES[rng.usize(..2)], "namespace": "clusters"});
                grant["spec"] = json!({"clusterRef": cluster, "token": grant["spec"]["token"]});
            }
            let step = async {
                self.collect_tokens().await?;
                match rng.usize(..3) {
                    0 => plane.api.delete(&Plane::path(Kind::AccessRequest, &name), json!({})).await.map(drop),
                    _ => {
                        plane.api.create(&Resource::from(Kind::AccessRequest).within("default"), &grant).await.map(drop)
                    }
                }
            };
            let _ = timeout(CALL, step).await;
        }
    }

    pub async fn collect_tokens(&self) -> Result<(), berth_kube::Error> {
        for secret in self.rig.plane.api.list(&Resource::SECRETS.within("default")).await? {
            let Some(kubeconfig) = berth_kube::secret_entries(&secret).0.remove("kubeconfig") else { continue };
            let (login, owner) =
                (Login::parse(kubeconfig.as_bytes()).unwrap(), &secret["metadata"]["ownerReferences"][0]);
            assert_eq!(owner["kind"], "AccessRequest", "{}", secret["metadata"]);
            self.tokens.borrow_mut().insert(login.token.clone().unwrap(), (text(&owner["uid"]).into(), login));
        }
        Ok(())
    }

    async fn keep_spaces(&self, mut rng: Rng) {
        let ana = self.rig.plane.as_user("ana");
        loop {
            sleep(Duration::from_millis(rng.u64(..2000))).await;
            let (n, is_deletion) = (rng.usize(..SPACES.len()), rng.usize(..8) == 0);
            if is_deletion {
                let _ = timeout(CALL, ana.delete_space(SPACES[n])).await;
            } else if let Ok(_steady) = self.rig.rewinding.try_read() {
                let _ = timeout(CALL, ana.create_space(SPACES[n], "", SITES[n % 2])).await;
            }
        }
    }

    async fn fill_spaces(&self, mut rng: Rng) {
        let pods = resource("v1", "pods");
        loop {
            sleep(Duration::from_millis(rng.u64(..400))).await;
            let n = rng.usize(..SPACES.len());
            let (space, admin) = (SPACES[n], &self.rig.targets[n % 2].admin);
            let clear = async {
                admin.api.delete(&pods.within(space), json!({})).await?;
                // Wait for the quota controller. It recounts after a deletion, and would miss a pod that is admitted
                // meanwhile.
                let is_counted = |quota: &Value| quota["status"]["used"]["pods"] == "0";
                while !admin.api.list(&Resource::QUOTAS.within(space)).await?.iter().all(is_counted) {
                    sleep(Duration::from_millis(50)).await;
                }
                anyhow::Ok(())
            };
            let add = async {
                admin.as_user("ana").create_pod(space, "").await?;
                // Only this loop creates pods, so all that are counted here existed at the same time.
                let mut count = 0;
                for target in &self.rig.targets {
                    count += target.admin.api.list(&pods.within("")).await?.len();
                }
                self.log.push(Seen::Pods(count));
                anyhow::Ok(())
            };
            let _ = if rng.usize(..12) == 0 { timeout(PATIENCE, clear).await } else { timeout(CALL, add).await };
        }
    }
}
