//! What the turn of a retirement does, once the queue has given it.
//!
//! Both functions are called again each round, perhaps by another master, so each step follows from what is on record.
//! A transient error is what the turn waits for, until `updates.timeout`; any other halts the queue.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;

use crate::base::{Error, Result, seconds_of, timestamp, unix_seconds};
use crate::cluster::nodes::{self, NotedNode};
use crate::cluster::retired::{self, List, Machine, Mark, Posted};
use crate::model::agent::{ORDER_LIMIT, RETIRE};
use crate::model::state::ControlPlaneKeys;
use crate::node::{Agent, Agents, Known, Members};
use crate::platform::etcd::Etcd;
use crate::platform::etcd::roster::{Entry, Roster};
use crate::platform::host::{Root, Saved};
use crate::platform::kube::Kube;
use crate::platform::net::{Body, Http};

const CALL_LIMIT: Duration = Duration::from_secs(3);
/// For the agent of a machine that still gossips. One of the first release has none.
const PATIENCE_SECONDS: u64 = 90;

/// The conducting master's.
pub struct Means<'a> {
    pub root: &'a Root,
    pub known: &'a Known,
    pub kube: &'a Kube,
    /// etcd.members in the newest revision.
    pub members: &'a [String],
}

/// Asked before the node is drained, and in each round of its drain, with the conductor's copy of the Nodes.
pub(super) async fn objection(means: &Means<'_>, all: &[NotedNode], node: &NotedNode) -> Result<()> {
    let Some(machine) = means.machine(node).await? else { return Ok(()) };
    match Posted::read(means.kube, means.keys()?).await?.list.machines.iter().any(|it| it.is_same(&machine)) {
        true => Ok(()),
        false => {
            means.check_only_node(all, &machine).await.and(means.spared_member(all, node, &machine).await.map(drop))
        }
    }
}

/// The turn ends when the Node is gone.
pub(super) async fn carry_out(means: &Means<'_>, node: &NotedNode) -> Result<()> {
    let Some(found) = means.machine(node).await? else { return Ok(()) };
    let posted = Posted::read(means.kube, means.keys()?).await?;
    let Some(machine) = posted.list.machines.iter().find(|it| it.is_same(&found)) else {
        // The drain may have taken long.
        let all = NotedNode::all(means.kube).await?;
        means.check_only_node(&all, &found).await?;
        let member = means.spared_member(&all, node, &found).await?;
        let removes_member = member.as_ref().is_some_and(|member| !means.members.contains(member));
        means.record(&posted, Machine { member, removes_member, ..found }).await?;
        return Err(Error::transient("it may not join again, and is told to delete its keys"));
    };
    if !machine.is_wiped {
        match means.order_wipe(node, machine).await {
            Ok(Mark { is_wiped: true, .. }) => {
                means.record(&posted, Machine { is_wiped: true, ..machine.clone() }).await?;
            }
            Ok(_) => return Err(Error::transient("it is stopping its services, and deleting its keys")),
            Err(cause) if means.may_yet_answer(machine) => {
                return Err(Error::transient(format!("its agent does not answer: {}", cause.message)));
            }
            Err(cause) => tracing::warn!("{} is retired with its keys still on it: {}", node.name, cause.message),
        }
    }
    if let Some(member) = machine.member.as_ref().filter(|_| machine.removes_member) {
        means.remove_member(member).await?;
    }
    nodes::remove_node(means.kube, &node.name, &node.uid).await
}

impl Means<'_> {
    fn keys(&self) -> Result<&ControlPlaneKeys> {
        self.known.desired.keys().ok_or_else(|| Error::invalid("only a master can retire a node"))
    }

    /// `None` if that Node has gone.
    async fn machine(&self, node: &NotedNode) -> Result<Option<Machine>> {
        let found = self.kube.get(&format!("/api/v1/nodes/{}", node.name)).await?;
        let Some(found) = found.filter(|found| found["metadata"]["uid"] == node.uid) else { return Ok(None) };
        Machine::of_node(&found, timestamp()).map(Some).ok_or_else(|| {
            Error::permanent(format!("the Node {} does not tell which machine it is", node.name)).fix(format!(
                "run `keelson repair --node {0}`; if it is gone for good, `kubectl delete node {0}`",
                node.name
            ))
        })
    }

    /// A machine that has been renamed leaves its former Node behind, and must not be wiped for that one.
    async fn check_only_node(&self, all: &[NotedNode], machine: &Machine) -> Result<()> {
        let may_be_its = |other: &&NotedNode| {
            other.name != machine.name && other.notes.get("keelson/instance-id") == Some(&machine.instance_id)
        };
        for other in Vec::from_iter(all.iter().filter(may_be_its)) {
            if self.machine(other).await?.is_some_and(|found| machine.is_same(&found)) {
                return Err(Error::permanent(format!("{} and {} are Nodes of one machine", machine.name, other.name))
                    .fix("delete the one that it no longer uses, with `kubectl delete node`"));
            }
        }
        Ok(())
    }

    /// The ConfigMap comes first, since another master goes on from there.
    async fn record(&self, posted: &Posted, machine: Machine) -> Result<()> {
        let list = posted.list.clone().with([machine]);
        retired::bar_kubelets(self.kube, &list).await?;
        posted.replace(self.kube, self.keys()?, &list).await?;
        // A full disk is told of by the duty that keeps the copy.
        let _ = List::load(self.root).and_then(|own| own.unwrap_or_default().with(list.machines).save(self.root));
        Ok(())
    }

    async fn order_wipe(&self, node: &NotedNode, machine: &Machine) -> Result<Mark> {
        let address = machine.address.ok_or_else(|| Error::transient("its Node has no address"))?;
        let agent = Agent { address, is_master: node.is_master };
        let request = Agents::new(self.known, self.keys()?)?.request(agent, Method::POST, RETIRE).json(machine);
        let sent = request.timeout(CALL_LIMIT).send().await;
        let response = Http::successful(sent.map_err(|cause| crate::platform::net::explain_briefly(&cause))?).await?;
        let bytes = Body::from_response(response).read_all(ORDER_LIMIT, "its answer").await?;
        serde_json::from_slice(&bytes).map_err(|_| Error::permanent("its answer cannot be read"))
    }

    fn may_yet_answer(&self, machine: &Machine) -> bool {
        let mut members = Members::peek(self.root).into_iter().flat_map(|gossip| gossip.members);
        let gossips = members.any(|it| it.name == machine.name && it.is_live());
        gossips && seconds_of(&machine.at).is_some_and(|at| unix_seconds().abs_diff(at) < PATIENCE_SECONDS)
    }

    /// The name of its etcd member, if it has one. Fails unless etcd can do without it.
    async fn spared_member(&self, all: &[NotedNode], node: &NotedNode, machine: &Machine) -> Result<Option<String>> {
        if !node.is_master {
            return Ok(None);
        }
        let roster = self.roster().await?;
        let is_its = |entry: &&Entry| entry.address.is_some_and(|address| Some(address.ip()) == machine.address);
        let Some(own) = roster.entries.iter().find(is_its) else { return Ok(None) };
        // A master that was retired while its agent was away still runs its member, but only until it is told.
        let mut with_node = Vec::new();
        for master in Vec::from_iter(all.iter().filter(|other| other.is_master)) {
            let found = self.kube.get(&format!("/api/v1/nodes/{}", master.name)).await?;
            with_node.extend(found.and_then(|found| Machine::of_node(&found, String::new())?.address));
        }
        let stays = |entry: &Entry| entry.is_live && entry.address.is_some_and(|at| with_node.contains(&at.ip()));
        let others = roster.voters().filter(|entry| entry.id != own.id);
        let others = Vec::from_iter(others.map(|entry| (entry.name.as_str(), stays(entry))));
        match own.is_live {
            true => retired::check_etcd_can_lose(&node.name, &others)?,
            false => retired::check_etcd_does_without(&node.name, &others, roster.voters().count())?,
        }
        Ok(Some(own.name.clone()))
    }

    async fn remove_member(&self, name: &str) -> Result<()> {
        let roster = self.roster().await?;
        let Some(entry) = roster.named(name).filter(|entry| !self.members.contains(&entry.name)) else { return Ok(()) };
        if !roster.can_spare(entry, self.members) {
            return Err(Error::transient(format!("etcd cannot spare its member {name} just now")));
        }
        let removing = Etcd::local(&self.known.desired)?.remove(entry.id).await;
        removing.map_err(|error| error.context(format_args!("cannot remove the etcd member {name}")))?;
        tracing::info!("removed the etcd member {name} (id {:x})", entry.id);
        Ok(())
    }

    async fn roster(&self) -> Result<Roster> {
        let etcd = &Etcd::local(&self.known.desired)?;
        let mut roster = etcd.roster(true).await?;
        let ask = |entry: &Entry| {
            let (id, member) = (entry.id, entry.address.map(|address| etcd.at(address)));
            async move { member?.roster(true).await.ok()?.with_id(id).map(|own| own.is_live) }
        };
        let answers = join_all(Vec::from_iter(roster.entries.iter().map(ask))).await;
        roster.entries.iter_mut().zip(answers).for_each(|(entry, answer)| entry.is_live = answer == Some(true));
        Ok(roster)
    }
}
