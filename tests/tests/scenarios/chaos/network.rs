//! A Docker network on which each NATS server and each service is a container of its own, for `make chaos-containers`.

use std::{cell::RefCell, net::Ipv4Addr, path::Path};

use berth_tests::*;
use tokio::process::Command;

/// The containers' image. The host's programs are mounted in, so it only has to supply their libraries, and bash for
/// the driver.
const IMAGE: &str = "debian:trixie-slim";

pub struct Network {
    name: String,
    /// The host's address on this network.
    pub gateway: Ipv4Addr,
    /// The containers' names. Each one's IP address is derived from its index here.
    members: RefCell<Vec<String>>,
}

impl Network {
    /// Only a network with an explicit subnet lets a container keep its address. To find a free subnet, the network is
    /// first created without one, and then created again with the one that Docker chose.
    pub fn create() -> Self {
        let name = format!("berth-chaos-{}", &berth_host::random_secret()[..10]);
        docker(&["network", "create", &name]);
        let subnet = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", &name]).remove(0);
        docker(&["network", "rm", &name]);
        docker(&["network", "create", "--subnet", &subnet, &name]);
        let first: Ipv4Addr = subnet.split('/').next().unwrap().parse().unwrap();
        Self { name, gateway: (first.to_bits() + 1).into(), members: RefCell::default() }
    }

    pub fn members(&self) -> Vec<String> {
        self.members.borrow().clone()
    }

    pub fn address(&self, member: &str) -> Ipv4Addr {
        let mut members = self.members.borrow_mut();
        let place = members.iter().position(|other| other == member).unwrap_or_else(|| {
            members.push(member.into());
            members.len() - 1
        });
        (self.gateway.to_bits() + 1 + place as u32).into()
    }

    fn container(&self, member: &str) -> String {
        format!("{}-{member}", self.name)
    }

    /// The command that runs `arguments` in a member's container. It first removes any container left from that
    /// member's last run.
    pub fn wrap(&self, member: &str, (scratch, folder): (&Path, &Path), arguments: &[String]) -> Vec<String> {
        let script = r#"docker rm --force "$0" >/dev/null 2>&1; exec docker run --rm --name "$0" "$@""#;
        let (name, address) = (self.container(member), self.address(member).to_string());
        let mut command =
            Vec::from(["sh", "-c", script, &name, "--network", &self.name, "--ip", &address].map(String::from));
        let program = std::fs::canonicalize(&arguments[0]).unwrap();
        for (path, mode) in [(scratch, "rw"), (&program, "ro"), (&root().join("tests/drivers"), "ro")] {
            command.push(format!("--volume={0}:{0}:{mode}", path.display()));
        }
        let user = format!("--user={}", rustix::process::getuid().as_raw());
        command.extend([user, format!("--workdir={}", folder.display()), IMAGE.into(), program.display().to_string()]);
        command.extend_from_slice(&arguments[1..]);
        command
    }

    /// Takes a member's network interface away, while it keeps running.
    pub async fn unplug(&self, member: &str) {
        succeeds(Command::new("docker").args(["network", "disconnect", &self.name, &self.container(member)])).await;
    }

    pub async fn plug_in(&self, member: &str) {
        let (address, container) = (self.address(member).to_string(), self.container(member));
        succeeds(Command::new("docker").args(["network", "connect", "--ip", &address, &self.name, &container])).await;
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let containers = self.members().into_iter().map(|member| self.container(&member));
        let _ = std::process::Command::new("docker").args(["rm", "--force"]).args(containers).output();
        let _ = std::process::Command::new("docker").args(["network", "rm", &self.name]).output();
    }
}
