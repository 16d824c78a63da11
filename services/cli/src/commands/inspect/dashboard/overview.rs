//! What the page shows. Each card is filtered and cut here, so the browser's work does not grow with the fleet.

use std::collections::HashMap;

use berth_model::{Any, Key, Kind, Quantity, kinds::*};
use serde_json::{Value, json};

use crate::commands::inspect::{
    explain,
    fleet::{Fleet, identify, is_listed},
    standing::{Health, Standing},
};

/// A card's rows, until the page asks for more.
const ROWS: usize = 8;
const MOST_ROWS: usize = 500;
const MOST_TARGETS: usize = 60;

pub struct Overview<'a> {
    fleet: &'a Fleet,
    /// `q` is the filter, and each card's name its number of rows.
    query: &'a HashMap<String, String>,
    filter: String,
}

impl<'a> Overview<'a> {
    pub fn new(fleet: &'a Fleet, query: &'a HashMap<String, String>) -> Self {
        Self { fleet, query, filter: query.get("q").map(|text| text.trim().to_lowercase()).unwrap_or_default() }
    }

    pub fn json(&self) -> Value {
        let planes = self.fleet.planes();
        let outages = planes.iter().filter_map(|plane| Some(json!([plane, self.fleet.outage(plane)?])));
        json!({"now": chrono::Utc::now(), "outages": outages.collect::<Value>(), "cards": {
            "planes": self.planes(),
            "workers": self.workers(),
            "clusters": self.clusters(),
            "pools": self.pools(),
            "waiting": self.waiting(),
            "grants": self.grants(),
            "quotas": self.quotas(),
            "attention": self.attention(),
        }})
    }

    /// The worst first, and otherwise in the given order. `words` are searched beside the key and the message.
    fn card<T>(
        &self,
        name: &str,
        items: Vec<(Key, Standing, T)>,
        words: impl Fn(&T) -> String,
        fill: impl Fn(&Key, &T) -> Value,
    ) -> Value {
        let (total, fine) =
            (items.len(), items.iter().filter(|(_, standing, _)| standing.health >= Health::Unknown).count());
        let mut items: Vec<_> = items
            .into_iter()
            .filter(|(key, standing, item)| {
                self.filter.is_empty()
                    || format!("{} {key} {} {}", key.plane(), standing.summary(), words(item))
                        .to_lowercase()
                        .contains(&self.filter)
            })
            .collect();
        items.sort_by_key(|(_, standing, _)| standing.health);
        let most = self.query.get(name).and_then(|most| most.parse().ok()).unwrap_or(ROWS).min(MOST_ROWS);
        let row = |(key, standing, item): &(Key, Standing, T)| {
            let mut row = fill(key, item);
            (row["object"], row["state"]) = (identify(key), json!(standing));
            row
        };
        let rows: Value = items.iter().take(most).map(row).collect();
        json!({"total": total, "fine": fine, "matching": items.len(), "isFull": most == MOST_ROWS, "rows": rows})
    }

    fn of<'o>(&self, objects: impl IntoIterator<Item = &'o Any>) -> Vec<(Key, Standing, &'o Any)> {
        objects.into_iter().map(|object| (object.key().clone(), Standing::of(object), object)).collect()
    }

    fn all<S: berth_model::Spec + 'static>(&self) -> Vec<(Key, Standing, &'a berth_model::Object<S>)> {
        let own = |object: &'a Any| S::of(object).map(|own| (own.key.clone(), Standing::of(object), &**own));
        self.fleet.graph.objects().filter_map(own).collect()
    }

    fn planes(&self) -> Value {
        let fill = |key: &Key, _: &_| {
            let count = |kind| {
                self.fleet
                    .graph
                    .objects()
                    .filter(|it| it.key().kind() == kind && it.key().plane() == key.plane())
                    .count()
            };
            json!({"requests": count(Kind::ClusterRequest) + count(Kind::AccessRequest)})
        };
        self.card("planes", self.all::<PlaneSpec>(), |_| String::new(), fill)
    }

    fn workers(&self) -> Value {
        let workers =
            self.fleet.workers().into_iter().map(|(key, worker)| (key.clone(), self.fleet.standing(&key), worker));
        self.card(
            "workers",
            workers.collect(),
            |worker| worker.group.clone(),
            |_, worker| {
                let mut targets: Vec<_> = worker
                    .clusters
                    .iter()
                    .map(|cluster| (self.fleet.standing(&cluster.key).health, &cluster.key))
                    .collect();
                targets.sort();
                let shown = targets
                    .iter()
                    .take(MOST_TARGETS)
                    .map(|(health, key)| json!({"object": identify(key), "health": health}));
                json!({"group": worker.group, "count": targets.len(), "targets": shown.collect::<Value>()})
            },
        )
    }

    fn clusters(&self) -> Value {
        let settings = self.fleet.config().map(berth_scheduler::in_force).unwrap_or_default();
        let words = |cluster: &&Cluster| format!("{} {}", cluster.spec.purposes.join(" "), cluster.spec.profile);
        let mut clusters = self.all::<ClusterSpec>();
        clusters.sort_by_key(|(.., cluster)| cluster.is_warm());
        self.card("clusters", clusters, words, |key, cluster| {
            let purposes = cluster.spec.purposes.iter().filter_map(|name| settings.purpose_mappings.get(name));
            let capacity = match cluster.spec.tenancy {
                Tenancy::Exclusive => Some(1),
                Tenancy::Shared => purposes.map(Purpose::capacity).max().filter(|most| *most != usize::MAX),
            };
            let spaces = self.fleet.graph.referrers(key).iter().filter(|it| it.key().kind() == Kind::Namespace).count();
            json!({
                "purposes": cluster.spec.purposes, "profile": cluster.spec.profile, "isWarm": cluster.is_warm(),
                "tenants": cluster.tenants().count(), "capacity": capacity, "spaces": spaces,
            })
        })
    }

    fn pools(&self) -> Value {
        let Some(config) = self.fleet.config() else {
            return self.card::<()>("pools", vec![], |_| String::new(), |_, _| json!({}));
        };
        let settings = berth_scheduler::in_force(config);
        let pool = |(name, purpose): (&String, &Purpose)| {
            let clusters: Vec<&Cluster> =
                self.fleet.all::<ClusterSpec>().filter(|it| it.spec.purposes.contains(name)).collect();
            let warm = clusters.iter().filter(|cluster| cluster.is_warm() && !cluster.meta.is_deleting());
            let (ready, starting): (Vec<&&Cluster>, Vec<_>) = warm.partition(|cluster| cluster.is_ready());
            let health = if ready.len() < purpose.warm as usize { Health::Waiting } else { Health::Fine };
            let row = json!({
                "purpose": name, "warm": purpose.warm, "ready": ready.len(), "starting": starting.len(),
                "clusters": clusters.len(), "most": purpose.max_clusters,
            });
            (config.key.clone(), Standing::new(health, "", ""), row)
        };
        let pools = settings.purpose_mappings.iter().map(pool).collect();
        self.card("pools", pools, |row| row["purpose"].as_str().unwrap_or_default().into(), |_, row| row.clone())
    }

    /// The requests whose users wait. A ClusterRequest is granted before its cluster serves.
    fn waiting(&self) -> Value {
        let requests = self
            .fleet
            .graph
            .objects()
            .filter(|it| [Kind::ClusterRequest, Kind::AccessRequest].contains(&it.key().kind()));
        let mut requests = self.of(requests);
        for (_, standing, request) in requests.iter_mut().filter(|(_, standing, _)| standing.health == Health::Fine) {
            let cluster = if let Any::ClusterRequest(request) = request { request.committed() } else { None };
            if let Some(cluster) = cluster.filter(|key| {
                self.fleet.get::<ClusterSpec>(key).is_some_and(|it| !it.is_ready() && !it.status.is_ready())
            }) {
                *standing = self.fleet.standing(&cluster);
            }
        }
        requests.retain(|(_, standing, _)| standing.health != Health::Fine);
        requests.sort_by_key(|(.., request)| request.meta().creation_timestamp);
        self.card("waiting", requests, |_| String::new(), |key, request| self.why(key, request))
    }

    fn why(&self, key: &Key, object: &Any) -> Value {
        let (meta, (_, root)) = (object.meta(), explain::trace(self.fleet, key));
        json!({"since": meta.deletion_timestamp.unwrap_or(meta.creation_timestamp), "cause": root.map(|root| root.cause)})
    }

    fn grants(&self) -> Value {
        let mut grants = self.all::<AccessSpec>();
        grants.retain(|(.., access)| !access.spec.is_home() && (access.status.is_ready() || access.meta.is_deleting()));
        grants.sort_by_key(|(.., access)| (access.spec.expires_at.is_none(), access.spec.expires_at));
        let words = |access: &&Access| {
            let Requester { plane, namespace, name, user, .. } = &access.spec.request;
            format!("{plane} {namespace}/{name} {}", user.as_deref().unwrap_or_default())
        };
        self.card("grants", grants, words, |_, access| {
            let (spec, start) = (&access.spec, access.meta.creation_timestamp);
            let request = access.request_key().filter(|key| self.fleet.graph.get(key).is_some());
            let rights = spec.token.clone().or_else(|| spec.oidc.as_ref().map(Oidc::rights)).unwrap_or_default();
            let own = (!rights.permissions.is_empty()).then_some("own rules");
            let roles: Vec<&str> = rights.role_refs.iter().map(|role| &*role.name).chain(own).collect();
            json!({
                "request": identify(request.as_ref().unwrap_or(&access.key)), "user": spec.request.user,
                "cluster": spec.cluster, "roles": roles, "start": start, "end": spec.expires_at,
            })
        })
    }

    fn quotas(&self) -> Value {
        self.card("quotas", self.all::<AccountQuotaSpec>(), |quota| quota.spec.account.clone(), |_, quota| {
            let AccountQuotaStatus { total, clusters, .. } = &quota.status.detail;
            let bar = |(resource, hard): (&String, &Quantity)| {
                let used = |usage: &Usage| usage.used.get(resource).copied().unwrap_or_default();
                let whole = hard.0.max(used(total).0).max(1) as f64;
                let part = |ClusterUsage { cluster, status }: &ClusterUsage| {
                    json!({"cluster": cluster.name, "used": used(status), "share": used(status).0 as f64 / whole})
                };
                json!({"resource": resource, "hard": hard, "used": used(total), "parts": clusters.iter().map(part).collect::<Value>()})
            };
            json!({"account": quota.spec.account, "bars": total.hard.iter().map(bar).collect::<Value>()})
        })
    }

    /// Orphans, and whatever is in trouble and has no card of its own.
    fn attention(&self) -> Value {
        use Kind::*;
        let mut objects = self.of(self.fleet.graph.objects().filter(|object| is_listed(object)));
        objects.retain_mut(|(key, standing, object)| match self.fleet.graph.orphan(object) {
            Some(orphan) => {
                *standing = Standing::new(Health::Stuck, "Orphan", orphan.cause);
                true
            }
            None => {
                standing.health != Health::Fine
                    && ![ClusterRequest, AccessRequest, Cluster, Access, Delivery, Plane].contains(&key.kind())
            }
        });
        self.card("attention", objects, |_| String::new(), |key, object| self.why(key, object))
    }
}
