//! Asks Kubernetes, Nova and every agent at once, so that any number of silent machines cost one time-out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, try_join_all};
use reqwest::Method;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::census::{Machine, census};
use super::rules::{self, Facts, Kubernetes};
use super::servers::{FRESH, consoles, listing};
use super::view::FloatingIp;
use super::{Health, Key, OwnAddons, Problem, Report, Rotation, workloads};
use crate::base::{Error, Result};
use crate::cluster::floating_ip::Holding;
use crate::cluster::healing::Ledger;
use crate::cluster::rollout::View;
use crate::cluster::{nodes, retired};
use crate::model::agent::REPORT;
use crate::model::spec::{Cloud, Cluster, Cni, Role};
use crate::model::state::ControlPlaneKeys;
use crate::node::{Agent, Agents, Known, Member, Members, Sessions};
use crate::platform::host::{Root, Saved, kernel};
use crate::platform::kube::Kube;
use crate::platform::net::{self, Body, Http};
use crate::platform::openstack::{AT_REST, Server, Session};
use crate::platform::store::Store;

pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// One master makes every handshake and reads every Node, so the last answer of a large cluster comes later.
const PATIENCE_PER_NODE: Duration = Duration::from_millis(1);
/// A node's report is a few kilobytes.
const REPORT_LIMIT: usize = 256 << 10;

type Stamped = ((u64, SystemTime), Arc<[Member]>);

/// A master's means to look at its cluster.
pub struct Surveyor {
    root: Root,
    known: Arc<Known>,
    pub agents: Agents,
    kube: Kube,
    cloud: Option<Session>,
    store: Option<Arc<dyn Store>>,
    /// With when that survey began, and how old it let Nova's listing be.
    last: Mutex<Option<(Instant, Duration, Health)>>,
    /// Gossip's members as they were last read, since a scraper has the master look up each node in turn.
    members: std::sync::Mutex<Option<Stamped>>,
}

impl Surveyor {
    pub fn new(root: &Root, known: &Arc<Known>, keys: &ControlPlaneKeys, sessions: &Sessions) -> Result<Self> {
        // An access that cannot be made stops the master's duties, and they say why.
        let (cloud, store) = known.access(sessions).map(|access| (access.cloud, access.store)).unwrap_or_default();
        Ok(Self {
            root: root.clone(),
            known: known.clone(),
            agents: Agents::new(known, keys)?,
            kube: known.kube(root)?,
            cloud: cloud.filter(|_| known.desired.revision.spec.cloud == Cloud::OpenStack),
            store,
            last: Mutex::default(),
            members: Default::default(),
        })
    }

    /// Never from before the call. Callers that wait together share one survey.
    pub async fn health(&self) -> Health {
        self.health_with(FRESH).await
    }

    /// With `only`, just the masters and those nodes are read, asked and judged. It must name the masters too.
    pub async fn health_of(&self, only: Option<&BTreeSet<String>>) -> Health {
        Box::pin(self.survey(FRESH, only)).await
    }

    /// For a scraper, which asks all day: it takes the listing that this master has of Nova anyway.
    pub async fn health_at_rest(&self) -> Health {
        self.health_with(AT_REST).await
    }

    async fn health_with(&self, max_age: Duration) -> Health {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match last.as_ref().filter(|(began, age, _)| *began >= asked && *age <= max_age) {
            Some((.., health)) => health.clone(),
            None => last.insert((Instant::now(), max_age, Box::pin(self.survey(max_age, None)).await)).2.clone(),
        }
    }

    /// Every machine by its name, with no question to any of them.
    pub async fn machines(&self) -> Vec<(String, Option<Agent>)> {
        self.machines_with(AT_REST).await
    }

    async fn machines_with(&self, max_age: Duration) -> Vec<(String, Option<Agent>)> {
        let (nodes, servers) = tokio::join!(limited(self.patience(), nodes::list(&self.kube)), self.servers(max_age));
        let machines = self.census(&self.gossip().unwrap_or_default(), nodes.as_deref().ok(), &servers);
        machines.into_iter().map(|machine| (machine.name.clone(), machine.agent())).collect()
    }

    pub async fn find(&self, name: &str) -> Result<Agent> {
        let (identity, members) = (&self.known.identity, self.gossip().unwrap_or_default());
        if let Some(member) = members.iter().rfind(|member| member.name == name && member.is_live()) {
            return Ok(Agent { address: member.address, is_master: member.role == Role::ControlPlane.as_str() });
        } else if name == identity.name {
            return Ok(Agent { address: identity.address(), is_master: true });
        }
        let machines = self.machines_with(FRESH).await;
        machines.iter().filter(|(known, _)| known == name).find_map(|(_, agent)| *agent).ok_or_else(|| {
            let nearest = machines.iter().map(|(known, _)| known).min_by_key(|known| strsim::levenshtein(known, name));
            let nearest = nearest.map(|known| format!(", such as {known}")).unwrap_or_default();
            Error::invalid(format!("no address of a node {name:?} is known"))
                .fix(format!("give a name that `keelson health` lists{nearest}"))
        })
    }

    async fn survey(&self, max_age: Duration, only: Option<&BTreeSet<String>>) -> Health {
        let (gossip, patience) = (self.gossip(), self.patience());
        let members = gossip.as_deref().unwrap_or_default();
        let census = |nodes: Option<&[nodes::ListedNode]>, servers: &Option<Result<Vec<Server>>>| {
            let mut machines = self.census(members, nodes, servers);
            let is_asked = |it: &Machine| it.is_master || only.is_none_or(|only| only.contains(&it.name));
            machines.retain(is_asked);
            machines
        };
        // Those that gossip has are asked without waiting for Kubernetes, which may be down.
        let gossiping = BTreeSet::from_iter(census(Some(&[]), &None).iter().filter_map(Machine::agent));
        let others = async {
            let (kubernetes, servers) = tokio::join!(self.kubernetes(only), self.servers(max_age));
            let machines = census(kubernetes.as_ref().ok().map(|it| it.nodes.as_slice()), &servers);
            let unasked = machines.iter().filter_map(Machine::agent).filter(|agent| !gossiping.contains(agent));
            let (reports, consoles, cuts) = tokio::join!(
                self.reports(unasked.collect()),
                consoles(self.cloud.as_ref(), &machines),
                join_all(Vec::from_iter(machines.iter().map(|machine| self.is_tunnel_cut(machine, patience))))
            );
            (kubernetes, servers, machines, reports, consoles.into_iter().zip(cuts))
        };
        let (mut reports, (kubernetes, servers, mut machines, more, rest)) =
            tokio::join!(self.reports(gossiping.clone()), others);
        reports.extend(more);
        for (machine, (console, is_cut)) in machines.iter_mut().zip(rest) {
            (machine.console, machine.is_tunnel_cut) = (console, is_cut);
            let Some(report) = machine.agent().and_then(|agent| reports.get(&agent)) else { continue };
            machine.report =
                report.clone().and_then(|report| match machine.is_outside() || report.node == machine.name {
                    true => Ok(report),
                    false => Err(Error::transient(format!("the node {} has its address now", report.node))),
                });
        }
        let undeleted = if kubernetes.is_ok() { self.take_retired(&mut machines).await } else { Vec::new() };
        let nova = servers.map(|listed| listed.map(drop));
        let own = &self.known.identity.name;
        let facts = Facts { spec: self.spec(), own, machines, kubernetes, nova, has_gossip: gossip.is_some() };
        let mut health = rules::judge(&facts);
        health.floating_ip = self.floating_ip(&health);
        if facts.kubernetes.is_ok() {
            self.warn_of_healing(&mut health).await;
        }
        self.warn_of_neighbours(&mut health);
        health.warnings.splice(..0, undeleted);
        health.warn_of_ends(self.spec(), crate::base::unix_seconds());
        let (desired, view) = (&self.known.desired, facts.kubernetes.as_ref().ok().and_then(|it| it.rollout.as_ref()));
        let rotation = Rotation::survey(desired, self.store.as_deref(), &self.kube, view).await;
        Health { keys: Key::all_of(&desired.revision), rotation, ..health }
    }

    /// Nova lists them until they are deleted, and gossip for a moment. Returns a warning for each server.
    async fn take_retired(&self, machines: &mut Vec<Machine>) -> Vec<Problem> {
        let Some(keys) = self.known.desired.keys().filter(|_| machines.iter().any(|it| it.node.is_none())) else {
            return Vec::new();
        };
        let (list, mut warnings) = (retired::List::current(&self.root, &self.kube, keys).await, Vec::new());
        machines.retain(|machine| {
            let is_it = |it: &&retired::Machine| match &machine.server {
                Some(server) => it.instance_id == server.id,
                None => it.name == machine.name && it.address == machine.address,
            };
            let Some(entry) = list.machines.iter().find(is_it).filter(|_| machine.node.is_none()) else { return true };
            warnings.extend(machine.server.as_ref().map(|server| Problem {
                node: None,
                cause: format!("the server of the retired node {} still exists", entry.name),
                fix: format!("run `openstack server delete {}`", server.id),
            }));
            false
        });
        warnings
    }

    fn floating_ip(&self, health: &Health) -> Option<FloatingIp> {
        let address = self.spec().api.floating_ip?;
        let holder = Holding::peek(&self.root).and_then(|holding| holding.holder);
        let node = health.nodes.iter().find(|node| holder.is_some() && node.address == holder);
        Some(FloatingIp { address, node: node.map(|node| node.name.clone()) })
    }

    /// The kernel tells of a full table only in its own log, while nodes seem to come and go.
    fn warn_of_neighbours(&self, health: &mut Health) {
        let family = if self.known.identity.address().is_ipv4() { "ipv4" } else { "ipv6" };
        let setting = format!("net.{family}.neigh.default.gc_thresh3");
        let room = kernel::sysctl(&setting).and_then(|room| room.parse().ok());
        if let Some(error) = room.and_then(|room| rules::lack_of_neighbours(health.nodes.len(), &setting, room)) {
            health.warn(None, &error);
        }
    }

    /// A ledger that cannot be read is a problem of the healer's own.
    async fn warn_of_healing(&self, health: &mut Health) {
        let settings = self.spec().healing;
        if settings.enabled
            && let Ok((ledger, _)) = within(Ledger::read(&self.kube)).await
        {
            ledger.remarks(settings.reboots).iter().for_each(|(node, remark)| health.warn(*node, remark));
        }
    }

    fn spec(&self) -> &Cluster {
        &self.known.desired.revision.spec
    }

    fn gossip(&self) -> Option<Arc<[Member]>> {
        let (stamp, mut last) =
            (Members::stamp(&self.root)?, self.members.lock().unwrap_or_else(PoisonError::into_inner));
        if last.as_ref().is_none_or(|(known, _)| *known != stamp) {
            *last = Members::peek(&self.root).map(|gossip| (stamp, gossip.members.into()));
        }
        last.as_ref().map(|(_, members)| members.clone())
    }

    fn patience(&self) -> Duration {
        PATIENCE + PATIENCE_PER_NODE * self.gossip().map_or(0, |members| members.len() as u32)
    }

    async fn servers(&self, max_age: Duration) -> Option<Result<Vec<Server>>> {
        Some(listing(self.cloud.as_ref()?, self.spec(), max_age).await)
    }

    fn census(
        &self,
        gossip: &[Member],
        nodes: Option<&[nodes::ListedNode]>,
        servers: &Option<Result<Vec<Server>>>,
    ) -> Vec<Machine> {
        let own = Machine::new(&self.known.identity.name, true, Some(self.known.identity.address()));
        let servers = servers.as_ref().and_then(|listed| listed.as_deref().ok());
        census(self.spec(), Some(own), gossip, nodes, servers.unwrap_or_default())
    }

    async fn kubernetes(&self, only: Option<&BTreeSet<String>>) -> Result<Kubernetes> {
        let kube = &self.kube;
        let read_nodes = async || {
            let Some(names) = only else { return nodes::list(kube).await };
            let found = try_join_all(Vec::from_iter(names.iter().map(|name| nodes::get(kube, name)))).await?;
            Ok(found.into_iter().flatten().collect())
        };
        let ask = async || {
            let ((rollout, nodes), workloads, own_addons) =
                tokio::try_join!(View::beside(kube, read_nodes()), workloads::list(kube), OwnAddons::read(kube))?;
            Ok(Kubernetes { nodes, rollout, workloads, own_addons })
        };
        // The API server behind the proxy may have just stopped for its update.
        limited(self.patience(), async {
            match ask().await {
                Err(_) => ask().await,
                answer => answer,
            }
        })
        .await
    }

    async fn reports(&self, agents: BTreeSet<Agent>) -> BTreeMap<Agent, Result<Report>> {
        let patience = self.patience();
        let asking =
            agents.into_iter().map(|agent| async move { (agent, limited(patience, self.report(agent)).await) });
        join_all(asking).await.into_iter().collect()
    }

    async fn report(&self, agent: Agent) -> Result<Report> {
        let sent = self.agents.request(agent, Method::GET, REPORT).send().await;
        let response = sent.map_err(|cause| net::explain_briefly(&cause))?;
        let body = Body::from_response(Http::successful(response).await?).read_all(REPORT_LIMIT, "its report").await?;
        serde_json::from_slice(&body).map_err(|_| Error::permanent("its report cannot be read"))
    }

    /// Connects to the machine's own address among the pods'. A refusal shows just as well that packets pass.
    async fn is_tunnel_cut(&self, machine: &Machine, patience: Duration) -> bool {
        let range = machine.node.as_ref().filter(|node| node.unready.is_none()).and_then(|node| node.pod_range);
        let Some(range) = range.filter(|_| self.spec().network.cni == Cni::Vxlan) else { return false };
        match timeout(patience, TcpStream::connect((range.network(), self.spec().ports.agent))).await {
            Ok(outcome) => outcome.is_err_and(|cause| cause.kind() != ErrorKind::ConnectionRefused),
            Err(_) => true,
        }
    }
}

pub(super) async fn within<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    limited(PATIENCE, question).await
}

async fn limited<T>(patience: Duration, question: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = |_| Err(Error::transient(format!("no answer in {} s", patience.as_secs())));
    timeout(patience, question).await.unwrap_or_else(silence)
}
