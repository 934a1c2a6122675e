//! What a test does through the API, from a master.

use serde_json::Value;

use crate::{Host, eventually};

impl Host {
    /// Waits until `node` is Ready. A Node from before a power cut does not count.
    pub fn wait_for_node(&self, node: &Host) {
        node.wait_for_status("ready", |status| status["state"] == "ready");
        let boot_id = node.read("/proc/sys/kernel/random/boot_id");
        eventually(&format!("Node {} to be Ready", node.name), node.patience(), || {
            let text = self.kubectl(&format!("get node {} -o json", node.name)).result().map_err(|e| e.to_string())?;
            let status = serde_json::from_str::<Value>(&text).unwrap()["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            if is_ready && status["nodeInfo"]["bootID"] == boot_id.trim() { Ok(()) } else { Err(status.to_string()) }
        });
    }

    /// Starts a pod that logs "hello from NAME" and stays.
    pub fn run_pod(&self, name: &str) {
        let command = format!("sh -c 'echo hello from {name}; exec sleep 1000000'");
        let run = format!("run {name} --image localhost/lab/busybox:1 -- {command}");
        // Refused until the controller manager has made the namespace's service account.
        eventually("the pod to be accepted", self.patience(), || self.kubectl(&run).result());
        self.wait_for_pod(name);
    }

    /// Until both `kubectl exec` and `kubectl logs` reach a pod of [`Self::run_pod`].
    pub fn wait_for_pod(&self, name: &str) {
        let hostname =
            eventually("kubectl exec", self.patience(), || self.kubectl(&format!("exec {name} -- hostname")).result());
        assert_eq!(hostname.trim(), name);
        let logs = eventually("kubectl logs", self.patience(), || self.kubectl(&format!("logs {name}")).result());
        assert_eq!(logs, format!("hello from {name}\n"));
    }
}
