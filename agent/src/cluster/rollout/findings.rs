//! What the gates between turns go by: the one view of health, and the workloads that cluster.yaml names.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::future::join_all;

use crate::cluster::health::{Health, NodeState, Surveyor, shortfall_of};
use crate::model::spec::Workload;
use crate::platform::kube::Kube;

const API: &str = "the Kubernetes API";

/// A subject is a node by its name, or something else by words that no node can be called.
#[derive(Debug, Clone, Default)]
pub(super) struct Findings {
    pub well: Vec<String>,
    pub unwell: Vec<Finding>,
}

#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub subject: String,
    /// It names the subject too.
    pub cause: String,
    /// One of `updates.workloads`.
    pub is_named: bool,
}

impl Findings {
    /// With `only`, of the masters and those nodes.
    pub async fn gather(
        surveyor: &Surveyor,
        only: Option<&BTreeSet<String>>,
        kube: &Kube,
        workloads: &[Workload],
    ) -> Self {
        let asking = Vec::from_iter(workloads.iter().map(|workload| shortfall_of(kube, workload)));
        let (health, shortfalls) = tokio::join!(surveyor.health_of(only), join_all(asking));
        let mut findings = Self::of(&health);
        for (Workload { namespace, kind, name }, shortfall) in workloads.iter().zip(shortfalls) {
            let subject = format!("{kind} {namespace}/{name}");
            let cause = match shortfall {
                Ok(shortfall) => shortfall.map(|shortfall| shortfall.cause),
                Err(error) => Some(format!("{subject} cannot be read: {}", error.message)),
            };
            findings.add(subject, cause, true);
        }
        findings
    }

    /// What a recent turn may explain is neither well nor unwell. Nor is what only the end of a rollout brings about,
    /// such as an add-on that is not installed yet.
    fn of(health: &Health) -> Self {
        let mut findings = Self::default();
        let problems = health.problems.iter().rev().filter_map(|problem| Some((problem.node.as_ref()?, problem)));
        let first_problems: HashMap<_, _> = problems.collect();
        let doubtful: HashSet<_> = health.warnings.iter().filter_map(|warning| warning.node.as_ref()).collect();
        for node in &health.nodes {
            let cause = first_problems.get(&node.name).map(ToString::to_string);
            let is_well = node.state == NodeState::Ready && !(health.settling && doubtful.contains(&node.name));
            if is_well || cause.is_some() {
                findings.add(node.name.clone(), cause, false);
            }
        }
        for addon in health.addons.iter().filter(|addon| ["ready", "unready"].contains(&addon.state.as_str())) {
            let subject = format!("the add-on {}", addon.name);
            let cause = (addon.state == "unready").then(|| format!("{subject} is not ready"));
            findings.add(subject, cause, false);
        }
        findings.add(API.into(), (!health.has_kubernetes).then(|| format!("{API} does not answer in time")), false);
        findings
    }

    fn add(&mut self, subject: String, cause: Option<String>, is_named: bool) {
        match cause {
            Some(cause) => self.unwell.push(Finding { subject, cause, is_named }),
            None => self.well.push(subject),
        }
    }
}
