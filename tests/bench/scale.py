#!/usr/bin/env python3
"""Measures a cluster at 50 and at 500 Nodes: joining, `health`, a rollout, and rest. Needs root.

Prints the figures of docs/performance.md, and fails if one misses its target. `--sizes 5 10 --rest 20` is a trial.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from cloud import OnOpenStack
from figures import Load, Table, in_turn, summary
from fleet import PODS, Fleet, Worker, write
from health import Terminal
from hosts import Host, arguments_for_a_lab, lab_settings, run_again_in_a_lab
from meters import AUDIT_LOG, AUDIT_POLICY, AUDITED, Log, Meters
from published import ASSETS, LAB_DIR, MASTER, TESTS
from servers import LISTED_FOR

# The master and the full worker.
HOSTS = 2
ROUNDS = 7
# The same at both sizes. A share of the nodes would hide what a master spends on all nodes in each turn.
TURNS_AT_ONCE = 25
# The workers share one kernel. Hundreds at once would keep the master from its locks on links and connections.
JOINS_AT_ONCE = 25
SETTLING = 10
PATIENCE = 3600

# How much more a node may cost at the larger size. What grows with the square of the nodes costs ten times as much.
TOLERANCE = 2
# What is left of a cost once rest is taken off is noise below this share of it, or below half a request, KiB or ms.
NOISE_SHARE, LEAST_NOISE = 0.25, 0.5

# By meter.
MASTERS_WORK = {
    "CPU of keelson": "the master's daemon, ms of CPU",
    "requests of the master": "its requests to the API server",
    "requests of light workers": "the workers' requests to the API server",
    "traffic of own API": "the API server's traffic with the master's own programs, KiB",
    "traffic of API": "the API server's traffic with the workers' daemons, KiB",
    "CPU of kube-apiserver": "the API server, ms of CPU",
    "requests to etcd": "requests to etcd",
    "traffic of etcd": "etcd's traffic, KiB",
    "CPU of etcd": "etcd, ms of CPU",
    "requests to Nova": "requests to Nova",
    "traffic of Nova": "Nova's traffic, KiB",
    "requests to store": "requests to the store",
    "traffic of store": "the store's traffic, KiB",
    "traffic of join service": "the join service's traffic, KiB",
    "traffic of gossip": "the master's gossip, KiB",
}


@dataclass
class Figures:
    """Of one size."""

    nodes: int
    joins: int
    # By phase and meter.
    costs: dict[str, dict[str, float]]
    health: dict[str, list[float]]
    memory: dict[str, float]

    @property
    def light_workers(self) -> int:
        return self.nodes - HOSTS

    def a_minute(self, meter: str) -> float:
        return self.costs["rest"].get(meter, 0) / self.costs["rest"]["seconds"] * 60

    def above_rest(self, phase: str, meter: str) -> float:
        """A larger cluster rests more in each second, and takes more seconds. Their product is no cost of a phase."""
        return self.costs[phase].get(meter, 0) - self.a_minute(meter) * self.costs[phase]["seconds"] / 60


def say(text: str) -> None:
    print(f"{time.strftime('%T')} {text}", file=sys.stderr)


def until(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.5)


class Bench:
    def __init__(self, cluster: OnOpenStack, master: Host, worker: Host, fleet: Fleet, rest: int) -> None:
        self.cluster, self.fleet, self.rest, self.terminal = cluster, fleet, rest, Terminal(cluster)
        self.logs = cluster.folder.parent / "openstack/log"
        self.meters = Meters(master, worker, fleet, self.logs)

    @property
    def nodes(self) -> int:
        return HOSTS + len(self.fleet.workers)

    def measure(self, nodes: int) -> Figures:
        new = self.add_servers(nodes - self.nodes)
        costs = {"join": self.cost("joining", lambda: self.join(new))}
        self.settle()
        health = self.health()
        costs["rest"] = self.cost("rest", lambda: time.sleep(self.rest))
        costs["rollout"] = self.cost("the rollout", self.roll_out)
        self.settle()
        # The cluster must have stayed well meanwhile.
        health["wrong"] += [self.time_health()["wrong"]]
        memory = {name: service.memory_mib() for name, service in self.meters.services.items()}
        return Figures(nodes, len(new), costs, health, memory)

    def cost(self, phase: str, work: Callable[[], None]) -> dict[str, float]:
        before, load = self.meters.read(), Load()
        work()
        cost = {meter: total - before.get(meter, 0) for meter, total in self.meters.read().items()}
        say(f"{phase} at {self.nodes} took {cost['seconds']:.0f} s; {load}")
        say(json.dumps({meter: round(value) for meter, value in cost.items()}))
        return cost

    def add_servers(self, count: int) -> list[Worker]:
        """Returns once the master has listed them, and they are too old to be in its later listings."""
        new, calls = self.fleet.add(count), Log(self.logs / "nova-calls.log")
        time.sleep(LISTED_FOR.total_seconds())
        # A listing asks for the changes since the one before it. Further pages have a marker.
        is_listing = re.compile(rf'"{MASTER}", "GET", "[^"]*/servers/detail(?!.*marker=)'.encode())
        for _ in range(2):
            calls.new_lines()
            until("the master's call to Nova", lambda: any(map(is_listing.search, calls.new_lines())))
        return new

    def join(self, new: list[Worker]) -> None:
        for wave in range(0, len(new), JOINS_AT_ONCE):
            self.join_at_once(new[wave : wave + JOINS_AT_ONCE])
            say(f"{min(wave + JOINS_AT_ONCE, len(new))} of {len(new)} workers have joined")

    def join_at_once(self, new: list[Worker]) -> None:
        for worker in new:
            worker.power_on()
        waiting = list(new)

        def all_are_ready() -> bool:
            waiting[:] = [worker for worker in waiting if not worker.says_ready()]
            return not waiting

        try:
            until("the workers", all_are_ready)
        finally:
            for worker in waiting[:3]:
                say(f"{len(waiting)} workers are not ready, among them {worker.last_words()}")

    def settle(self) -> None:
        began = time.monotonic()
        self.cluster.operator("health", "--wait", "--timeout=10m")
        say(f"the cluster was healthy after {time.monotonic() - began:.0f} s")
        time.sleep(SETTLING)

    def health(self) -> dict[str, list[float]]:
        # These fill the caches.
        self.time_kubectl()
        self.time_health()
        times = in_turn(ROUNDS, self.time_kubectl, self.time_health)
        say(f"`health` at {self.nodes}: " + "; ".join(f"{name} {summary(values)}" for name, values in times.items()))
        return times

    def time_kubectl(self) -> dict[str, float]:
        took, table = self.terminal.timed(0, ASSETS / "kubectl", "get", "nodes")
        if table.count(" Ready ") != self.nodes:
            raise RuntimeError(f"{table.count(' Ready ')} Nodes are Ready, and not {self.nodes}")
        return {"kubectl": took}

    def time_health(self) -> dict[str, float]:
        began, before = time.monotonic(), self.meters.masters_cpu_ms()
        try:
            took, answer = self.terminal.timed(0, self.cluster.keelson, "health", "--output=json")
        except RuntimeError as error:
            say(f"`health` has found problems: {re.findall(r'.cause.: ?(.*)', str(error))[:5] or error}")
            return {"health": time.monotonic() - began, "wrong": 1}
        well = [node for node in json.loads(answer)["nodes"] if node["answers"] and node["gossips"]]
        return {"health": took, "wrong": len(well) != self.nodes, "CPU": self.meters.masters_cpu_ms() - before}

    def roll_out(self) -> None:
        """A change that restarts every kubelet."""
        spec, setting = self.cluster.folder / "cluster.yaml", f"containerLogMaxFiles: {self.nodes}"
        spec.write_text(re.sub(r"containerLogMaxFiles: \d+", setting, spec.read_text()))
        self.cluster.operator("publish")
        self.cluster.operator("rollout", "wait", f"--timeout={PATIENCE}s")
        for worker in self.fleet.workers:
            if setting not in worker.path("/var/lib/kubelet/config.yaml").read_text():
                raise RuntimeError(f"the rollout has not reached {worker.last_words()}")


def compare(small: Figures, large: Figures, has_routes: bool, table: Table) -> None:
    growth = large.nodes / small.nodes

    def begin(title: str) -> None:
        table.begin(f"{title}: at {large.nodes} nodes, beside {small.nodes}")

    def row(title: str, value: Callable[[Figures], float], most: float | None, noise: float = 0) -> None:
        """The smaller cluster's figure is taken to be at least `noise`, which raises the limit."""
        ours, theirs = (max(value(figures), 0.01) for figures in (large, small))
        table.ratio(title, [ours], [theirs], most and most * max(noise / theirs, 1))

    def step(name: str, phase: str, count: Callable[[Figures], int], for_all_nodes: set[str]) -> None:
        """The meters in `for_all_nodes` are of what each node must be told, so they may grow as the nodes do."""

        def cost(meter: str, figures: Figures) -> float:
            return figures.above_rest(phase, meter) / count(figures)

        begin(f"{name}, above the cost of rest")
        # All nodes share the cores, so the seconds depend on what rest leaves of them.
        row(f"{name}: seconds", lambda it: it.costs[phase]["seconds"] / count(it), None)
        for meter, title in {"CPU of the machine": "all nodes together, ms of CPU", **MASTERS_WORK}.items():
            noise = max(NOISE_SHARE * small.costs[phase].get(meter, 0) / count(small), LEAST_NOISE)
            if (phase, meter) == ("rollout", "requests of the master"):
                # A small cluster is listed whole. In a large one, each Node is read once a second while its turn lasts.
                noise = max(noise, TURNS_AT_ONCE * small.costs[phase]["seconds"] / count(small))
            most = TOLERANCE * (growth if meter in for_all_nodes else 1)
            row(f"{name}: {title}", partial(cost, meter), most, noise)

    def at_rest(meter: str, count: Callable[[Figures], int]) -> Callable[[Figures], float]:
        return lambda it: it.a_minute(meter) / count(it)

    begin("seconds")
    row("all new workers join", lambda it: it.costs["join"]["seconds"], None)
    row("a whole rollout", lambda it: it.costs["rollout"]["seconds"], None)
    routes = {"traffic of API", "CPU of kube-apiserver"} if has_routes else set()
    step("a join", "join", lambda it: it.joins, {"traffic of gossip", *routes})
    step("a turn", "rollout", lambda it: it.nodes, set())

    begin("a minute at rest, for each light worker")
    for meter, title in MASTERS_WORK.items():
        row(f"at rest: {title}", at_rest(meter, lambda it: it.light_workers), TOLERANCE)

    begin("one worker's minute at rest")
    for title, meter, most in [
        ("a light worker's requests to the API server", "requests of light workers", TOLERANCE),
        ("a light worker's traffic, KiB", "traffic of light workers", TOLERANCE),
        ("a light worker's daemon, ms of CPU", "CPU of light workers", growth),
    ]:
        row(title, at_rest(meter, lambda it: it.light_workers), most)
    for title, meter, most in [
        ("the full worker's requests to the API server, with its proxy's", "requests of the full worker", TOLERANCE),
        ("the full worker's daemon, ms of CPU", "CPU of full worker", growth),
    ]:
        row(title, at_rest(meter, lambda _: 1), most)

    begin("resident memory, MiB")
    row("the master's daemon", lambda it: it.memory["keelson"], growth)
    row("the full worker's daemon", lambda it: it.memory["full worker"], growth)

    table.begin("`health`, beside `kubectl get nodes`")
    for figures in (small, large):
        table.ratio(f"seconds of `health` at {figures.nodes}", figures.health["health"], figures.health["kubectl"], 5)
        table.figure(f"the master's ms of CPU for it at {figures.nodes}", figures.health.get("CPU", [0]))
        table.figure(f"its answers at {figures.nodes} that lack a healthy node", [sum(figures.health["wrong"])], 0)


def settings(cluster: OnOpenStack, args: argparse.Namespace) -> str:
    flags = {"audit-policy-file": AUDIT_POLICY, "audit-log-path": AUDIT_LOG, "audit-log-maxsize": 4000}
    # No pod runs, so no image is needed.
    components = lab_settings(cluster).partition("\ncomponents:\n")[2]
    kubelet = "  kubelet:\n    config:\n"
    components = components.replace(kubelet, f"{kubelet}      containerLogMaxFiles: 2\n")
    return f"""components:
  kube-apiserver: {json.dumps({"flags": flags})}
{components}
dns: {{enabled: false}}
network: {{cni: {args.cni}, pods: {PODS}}}
updates: {{workers: {min(TURNS_AT_ONCE, args.sizes[0] // 2)}}}
# A backup is no cost of the phase in which it falls.
backups: {{enabled: false}}
# So that the time at rest holds one look of each node for drift, and for a newer revision.
drift: {{interval: {args.rest}s}}
"""


def measure(args: argparse.Namespace, folder: Path, table: Table) -> None:
    def install_network(disk: Path) -> None:
        if args.cni == "external":
            write(disk / "etc/cni/net.d/10-bridge.conflist", (TESTS / "bench/kubeadm/10-bridge.conflist").read_text())

    cluster = OnOpenStack(args.keelson.resolve(), folder)
    cluster.publish(settings(cluster, args))
    cluster.add_etcd_volume()
    with ExitStack() as stack:
        master = stack.enter_context(cluster.host("masters", "master", 11))
        write(master.folder / f"disk{AUDIT_POLICY}", json.dumps(AUDITED))
        worker = stack.enter_context(cluster.host("workers", "full", 12))
        for host in (master, worker):
            install_network(host.folder / "disk")
            host.power_on()
        cluster.operator("health", "--wait", "--timeout=5m")
        for host in (master, worker):
            # All workers share the kernel's lock on links. While they fill the cores, a daemon may wait minutes for it.
            host.sh("systemctl service-watchdogs no")
        fleet = stack.enter_context(closing(Fleet(cluster, [master, worker])))
        install_network(fleet.image)
        bench = Bench(cluster, master, worker, fleet, args.rest)
        say("the master and the full worker are ready")
        smallest = bench.measure(args.sizes[0])
        for size in args.sizes[1:]:
            compare(smallest, bench.measure(size), args.cni == "vxlan", table)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500], metavar="NODES")
    parser.add_argument("--rest", type=int, default=100, metavar="SECONDS")
    parser.add_argument("--cni", choices=["vxlan", "external"], default="vxlan", help="as network.cni")
    args = arguments_for_a_lab(parser)
    if len(args.sizes) < 2 or any(small >= large for small, large in pairwise([HOSTS, *args.sizes])):
        parser.error(f"--sizes takes two or more that rise, and start above {HOSTS}")
    if not args.in_lab:
        subprocess.run([TESTS / "install"], check=True)
        return run_again_in_a_lab()

    # Each light worker takes two pipes and a connection.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    table = Table()
    measure(args, LAB_DIR / "labs" / os.environ["LAB_NAME"] / "scale", table)
    return table.conclude()


if __name__ == "__main__":
    sys.exit(main())
