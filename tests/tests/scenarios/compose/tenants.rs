//! The steps that add, check and remove a Compose project's teams, tenant planes and provider groups.

use berth_tests::*;

use super::project::Project;

impl Project {
    /// Fails unless both of a team's files let it write a request, which shows in its plane.
    async fn assert_team_is_served(&self, team: &str, plane: &Plane) {
        for (flag, file) in [("bus", "bus.json"), ("kubeconfig", "kubeconfig")] {
            let (name, file) =
                (format!("{flag}-{}", &berth_host::random_secret()[..6]), format!("users/{team}/{file}"));
            self.assert_exported(&[&file]);
            let mut request = request(&name, "unknown");
            request["metadata"]["namespace"] = json!(team);
            self.berth.file("request.json", request.to_string());
            succeeds(
                self.berth.command(&format!("publish -f request.json --{flag}")).arg(self.berth.folder.join(file)),
            )
            .await;
            let path = Resource::from(Kind::ClusterRequest).object(team, &name);
            until("the scheduler has answered", async || {
                plane.api.get(&path).await.unwrap().is_some_and(|stored| stored["status"]["phase"].is_string())
            })
            .await;
        }
    }

    /// Adds the teams `shop` and `lab`, the plane `labs` and the provider group `edge`. `lab` is added through
    /// `docker compose exec`, and the rest with `berth` on the host.
    pub async fn add_tenants(&self) {
        let berth = &self.berth;
        assert_says(berth.ok("user add shop").await, berth.folder.join("users/shop/bus.json").to_str().unwrap());
        berth.ok("plane add labs --own").await;
        self.run("exec -T plane berth user add lab --plane labs").await;
        berth.ok("group add edge").await;
        self.assert_tenants_are_served().await;
        assert_says(berth.refuses("user add late --plane missing").await, "there is no plane named missing");
    }

    pub async fn assert_tenants_are_served(&self) {
        let (berth, context) = (&self.berth, "services/provider-edge/bus.json");
        self.assert_exported(&["planes/labs/kubeconfig", context]);
        self.assert_team_is_served("shop", &Plane::of(&berth.read("kubeconfig")).await).await;
        self.assert_team_is_served("lab", &berth.plane("labs").await).await;
        assert!(connects(&berth.read(context)).await);
    }

    /// Adds one of the project's clusters as an external plane, checks that it is served, and removes it again.
    pub async fn add_and_remove_external_plane(&self, cluster: &Plane, container: &str) {
        self.network("connect", "default", container).await;
        let server = format!("https://{container}:6443");
        let login = Login { server, server_name: Some("localhost".into()), ..cluster.login.clone() };
        self.berth.file("theirs", login.to_yaml("theirs", "admin"));
        self.berth.ok("plane add theirs --kubeconfig theirs").await;
        self.berth.ok("user add guest --plane theirs --kubeconfig=theirs").await;
        self.berth.file("request.json", request("outside", "unknown").to_string());
        self.berth.ok("publish -f request.json --plane theirs").await;
        cluster.wait(Kind::ClusterRequest, "outside", |stored| stored["status"]["phase"].is_string()).await;
        self.berth.ok("user remove guest --kubeconfig theirs").await;
        self.berth.ok("plane remove theirs --kubeconfig theirs").await;
        self.network("disconnect", "default", container).await;
    }

    pub async fn remove_tenants(&self) {
        let berth = &self.berth;
        let contexts = ["users/shop/bus.json", "services/provider-edge/bus.json"].map(|file| berth.read(file));
        let (shop, labs) = (Plane::of(&berth.read("users/shop/kubeconfig")).await, berth.plane("labs").await);
        for command in ["user remove shop", "user remove lab", "plane remove labs", "group remove edge"] {
            berth.ok(command).await;
        }
        assert!(
            !connects(&contexts[0]).await && !connects(&contexts[1]).await && connects(&berth.read("bus.json")).await
        );
        until("the team's token is refused", async || !shop.may_list(Kind::ClusterRequest.into(), "shop").await).await;
        assert!(labs.api.probe().await.is_err());
        assert!(["users", "planes", "services"].iter().all(|folder| !berth.folder.join(folder).exists()));
    }
}

/// Whether the bus accepts a connection with this context, which is the contents of a `bus.json`.
async fn connects(context: &str) -> bool {
    berth_bus::Bus::connect(&serde_json::from_str(context).unwrap()).await.is_ok()
}
