//! Clusters that sleep.

use crate::*;

/// An object's condition of this type; null if it has none.
pub fn condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == condition_type)
        .unwrap_or(&Value::Null)
}

impl Plane {
    /// Waits until a request's cluster sleeps, and returns the Cluster.
    pub async fn asleep(&self, request: &str) -> Value {
        self.wait(Kind::Cluster, &self.assigned(request).await, |cluster| {
            condition(cluster, "Asleep")["status"] == "True"
        })
        .await
    }

    /// Reads a ConfigMap of a cluster that may be asleep. The client's TLS handshake times out after ten seconds, and
    /// waking can take longer on a machine that is busy with other scenarios. So a call that gets no response is
    /// retried. Any response is returned, even an error.
    pub async fn read_through_sleep(&self, name: &str) -> Result<Option<Value>, berth_kube::Error> {
        let read = async || match self.api.get(&Resource::CONFIG_MAPS.object("default", name)).await {
            Err(error) if error.code().is_none() => Err(error),
            answer => Ok(answer),
        };
        eventually("the cluster answers", read).await
    }
}
