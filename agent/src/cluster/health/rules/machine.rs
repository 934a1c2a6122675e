//! What is wrong with one machine. The likeliest cause comes first.

use super::{DUTIES_SETTLING, Facts, SETTLING, limits, plain};
use crate::base::Error;
use crate::cluster::health::census::Machine;
use crate::cluster::health::{Health, NodeState, Report, Row};
use crate::cluster::rollout::{NodeState as TurnState, State as RolloutState};
use crate::model::spec::Cni;
use crate::node::State;

pub(super) fn judge(facts: &Facts<'_>, machine: &Machine, health: &mut Health) {
    let before = health.problems.len();
    // No turn explains these.
    for disk in machine.report.iter().flat_map(|report| &report.disks) {
        health.note(Some(&machine.name), &disk.error(), true);
    }
    if let Some(error) = limits::lack_of_range(facts, machine) {
        health.note(Some(&machine.name), &error, true);
    }
    let (state, remark) = match &machine.report {
        report if facts.is_in_turn(machine) && (report.is_ok() || stopped(machine).is_none()) => {
            (NodeState::Updating, "it is taking its turn in the rollout")
        }
        Ok(report) => {
            let is_cordoned = machine.node.as_ref().is_some_and(|node| node.is_cordoned);
            (answering(facts, machine, report, health), if is_cordoned { "it is cordoned" } else { "" })
        }
        Err(_) if awaits_its_agent(facts, machine) => {
            (NodeState::Updating, "its agent is on the other side of the rollout")
        }
        Err(cause) => {
            let (state, error) = stopped(machine).unwrap_or_else(|| silent(facts, machine, cause));
            health.note(Some(&machine.name), &error, true);
            (state, "")
        }
    };
    let reason = health.problems.get(before).map(|problem| problem.cause.clone());
    let state = if state == NodeState::Ready && reason.is_some() { NodeState::Degraded } else { state };
    health.nodes.push(row(machine, state, reason.unwrap_or_else(|| remark.into())));
}

pub(super) fn judge_from_outside(machine: &Machine, health: &mut Health) {
    let (state, error) = stopped(machine).unwrap_or_else(|| (NodeState::Unreachable, by_console(machine)));
    // A worker is reached through a master, so its silence says nothing.
    if machine.is_master || state == NodeState::Off {
        health.note(Some(&machine.name), &error, true);
    }
    health.nodes.push(row(machine, state, plain(&error.message)));
}

fn row(machine: &Machine, state: NodeState, reason: String) -> Row {
    let report = machine.report.as_ref().ok();
    let running = machine.node.as_ref().and_then(|node| node.kubelet_version.as_ref());
    Row {
        name: plain(&machine.name),
        state,
        reason,
        master: machine.is_master,
        address: machine.address,
        answers: report.is_some(),
        gossips: machine.is_in_gossip,
        revision: report.and_then(|report| report.status.revision),
        kubernetes: running.or(report.map(|report| &report.kubernetes)).map(|version| plain(version)),
        keelson: report.map(|report| plain(&report.keelson)),
        reboot_required: report.and_then(|report| report.reboot_required.as_deref()).map(plain),
        restore: report.filter(|_| machine.is_master).and_then(|report| report.restore.clone()),
    }
}

fn answering(facts: &Facts<'_>, machine: &Machine, report: &Report, health: &mut Health) -> NodeState {
    let since_turn = facts.seconds_since_turn(machine).min(facts.seconds_since_masters_turn());
    let (status, is_settled) = (&report.status, since_turn >= SETTLING);
    report.warnings.iter().for_each(|it| health.warn(Some(&machine.name), &it.error().context(&it.topic)));
    let mut note = |error: Error, is_problem| health.note(Some(&machine.name), &error, is_problem);

    if let Some(reason) = &report.returning {
        let error = Error::permanent(format!("its update has failed, and it goes back: {reason}"));
        note(error.fix("see `keelson rollout` and `journalctl -u keelson-update`"), true);
    }
    // A program that lost its API server in a master's turn starts again.
    let may_follow_turn =
        !is_settled && status.state == State::Waiting && (machine.node.is_some() || facts.kubernetes.is_err());
    if status.state != State::Ready {
        note(Error { fix: status.fix.clone(), ..Error::permanent(&status.reason) }, !may_follow_turn);
    }
    // Without the API most duties fail, and say nothing new.
    for problem in report.problems.iter().filter(|problem| !problem.is_transient || facts.kubernetes.is_ok()) {
        note(problem.error().context(&problem.topic), !problem.is_transient || since_turn >= DUTIES_SETTLING);
    }
    match status.state {
        State::Waiting if may_follow_turn => return NodeState::Updating,
        State::Waiting => return NodeState::Waiting,
        State::Failed => return NodeState::Failed,
        State::Ready => {}
    }

    let (ports, own) = (&facts.spec.ports, facts.own);
    if let Some(failure) = &report.api_failure {
        let error = Error::transient(format!("its API server is not ready: {failure}"));
        note(error.fix("see `journalctl -u kube-apiserver`"), is_settled);
    }
    match &machine.node {
        None if facts.kubernetes.is_ok() => {
            note(Error::permanent("it runs, but Kubernetes has no Node for it").fix("run `keelson repair`"), true);
        }
        None => {}
        Some(node) => {
            if let Some(why) = &node.unready {
                let fix = match facts.spec.network.cni == Cni::External && why.contains("NetworkPluginNotReady") {
                    true => "install your CNI, or find its pod for this node with `kubectl get pods -A -o wide`",
                    false => "see `journalctl -u kubelet`",
                };
                note(Error::transient(format!("its Node is not Ready: {why}")).fix(fix), is_settled);
            }
            for pressure in &node.pressures {
                note(Error::transient(format!("kubelet reports {pressure}, and evicts pods")), true);
            }
        }
    }
    // A master that is not ready may be the one that lacks gossip and routes.
    if facts.own_report().is_some_and(|report| report.status.state == State::Ready) {
        if facts.has_gossip && !machine.is_in_gossip {
            let error = Error::transient(format!("it answers, but gossip does not pass between it and {own}"));
            note(error.fix(format!("open TCP and UDP port {} between the nodes", ports.gossip)), is_settled);
        }
        if machine.is_tunnel_cut {
            let error = Error::transient(format!("the pods' traffic (VXLAN) does not pass between it and {own}"));
            note(error.fix(format!("open UDP port {} between the nodes", ports.vxlan)), is_settled);
        }
    }
    NodeState::Ready
}

/// The revision that is rolling out may be the one that brings its API, or moves it to another port.
fn awaits_its_agent(facts: &Facts<'_>, machine: &Machine) -> bool {
    let Some(rollout) = facts.rollout().filter(|rollout| rollout.rollout == RolloutState::Rolling) else {
        return false;
    };
    let is_behind = |report: &Report| report.status.revision != Some(rollout.revision);
    machine.is_in_gossip
        && match facts.turn_state(machine) {
            Some(TurnState::Waiting | TurnState::Preparing | TurnState::Draining) => true,
            Some(TurnState::Done) => facts.own_report().is_some_and(is_behind),
            _ => false,
        }
}

/// If Nova says that it does not run.
fn stopped(machine: &Machine) -> Option<(NodeState, Error)> {
    let server = machine.server.as_ref()?;
    let (id, status) = (&server.id, &server.status);
    let (state, cause, fix) = match status.as_str() {
        "ACTIVE" => return None,
        "SHUTOFF" => (NodeState::Off, "its server is shut off".into(), format!("run `openstack server start {id}`")),
        "BUILD" => (NodeState::NotJoined, "its server is being built".into(), "run `keelson health --wait`".into()),
        _ => (NodeState::Off, format!("Nova has its server as {status}"), format!("see `openstack server show {id}`")),
    };
    Some((state, Error::permanent(cause).fix(fix)))
}

fn silent(facts: &Facts<'_>, machine: &Machine, cause: &Error) -> (NodeState, Error) {
    if machine.is_outside() && machine.server.is_some() {
        return match facts.kubernetes {
            Ok(_) => (NodeState::NotJoined, by_console(machine).context("its server has not joined")),
            Err(_) => (NodeState::Unreachable, by_console(machine).context("it does not answer")),
        };
    }
    let had_server = machine.node.as_ref().is_some_and(|node| node.server.is_some());
    let error = if had_server && machine.server.is_none() && facts.nova == Some(Ok(())) {
        Error::transient("it does not answer, and Nova lists no server of this cluster for it")
            .fix("see `openstack server list`; the masters remove the Node of a deleted server")
    } else if machine.is_in_gossip {
        let port = facts.spec.ports.agent;
        Error::transient(format!("it gossips, but its agent does not answer: {}", cause.message))
            .fix(format!("if it is still running, open TCP port {port} from the masters to it"))
    } else {
        let console = machine.server.as_ref().map(|server| format!(" (`openstack console log show {}`)", server.id));
        Error::transient(format!("neither its agent nor gossip answers: {}", cause.message)).fix(format!(
            "check that the machine runs and has its network, and read its console{}",
            console.unwrap_or_default()
        ))
    };
    (NodeState::Unreachable, error)
}

fn by_console(machine: &Machine) -> Error {
    let id = machine.server.as_ref().map_or("", |server| &server.id);
    let read = format!("see `openstack console log show {id}`");
    match &machine.console {
        Some(Ok(line)) if line.is_empty() => Error::transient("keelson has written nothing to its console")
            .fix(format!("if that lasts, {read}, and check its user-data")),
        Some(Ok(line)) => {
            let (cause, fix) = line.split_once("; fix: ").unwrap_or((line, &read));
            Error::transient(format!("its console says: {cause}")).fix(fix)
        }
        Some(Err(cause)) => Error::transient(format!("its console cannot be read: {}", cause.message)).fix(read),
        None => Error::transient("its console was not read").fix(read),
    }
}
