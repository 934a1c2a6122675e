//! A group's labels and taints follow cluster.yaml, and those that others set stay.

use serde_json::{Value, json};

use crate::site::{Site, shared};

/// The labels and taints of the worker's Node that are under example.com, as kubectl takes them.
fn marks(site: &Site) -> Vec<String> {
    let node = site.master().kubectl(&format!("get node {} -o json", site.worker().name)).ok_json();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let labels =
        node["metadata"]["labels"].as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", text(value)));
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let taints =
        taints.map(|taint| format!("{}={}:{}", text(&taint["key"]), text(&taint["value"]), text(&taint["effect"])));
    let mut marks: Vec<_> =
        labels.chain(taints).filter_map(|mark| mark.strip_prefix("example.com/").map(String::from)).collect();
    marks.sort();
    marks
}

#[test]
fn labels_and_taints_have_come_and_gone_when_the_wait_ends_and_those_of_others_stay() {
    let site = shared();
    let (original, worker) = (site.operator.read("cluster.yaml"), &site.worker().name);
    let kubectl =
        |verb: &str, mark: &str| site.master().kubectl(&format!("{verb} node {worker} example.com/{mark}")).ok();
    kubectl("label", "by-hand=label");
    kubectl("taint", "by-hand=taint:PreferNoSchedule");

    let group = json!({"labels": {"example.com/tier": "web"}, "taints": ["example.com/only=web:NoSchedule"]});
    site.publish_and_wait(json!({"groups": {"workers": group}})).ok();
    assert_eq!(marks(&site), ["by-hand=label", "by-hand=taint:PreferNoSchedule", "only=web:NoSchedule", "tier=web"]);

    let group = json!({"labels": {"example.com/tier": null}, "taints": null});
    site.publish_and_wait(json!({"groups": {"workers": group}})).ok();
    assert_eq!(marks(&site), ["by-hand=label", "by-hand=taint:PreferNoSchedule"]);

    kubectl("label", "by-hand-");
    kubectl("taint", "by-hand-");
    site.return_to(&original);
}
