#!/usr/bin/env python3
"""Measures `keelson gossip` as real processes, in a network namespace of its own. Needs root.

Prints the figures of docs/performance.md, and fails if one misses its target.
"""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from agents import Cluster, Keelson, Serf
from figures import Load, summary, uncache

# The most that keelson may take, as a share of what serf takes.
TARGETS = {"drop a killed node, s": 0.5, "spread a change, s": 0.5, "resident memory, MiB": 0.6, "at rest, B/s": 2.0}


def loopback_bytes() -> int:
    return next(int(line.split()[1]) for line in Path("/proc/net/dev").read_text().splitlines() if " lo:" in line)


def measure(cluster: Cluster, nodes: int, rounds: int) -> dict[str, list[float]]:
    uncache(cluster.program)
    load = Load()
    cluster.add(nodes)
    cluster.converge()
    cluster.wait(15)
    before, cpu_before = loopback_bytes(), [agent.cpu_ms() for agent in cluster.agents]
    cluster.wait(30)
    figures: dict[str, list[float]] = {"at rest, B/s": [(loopback_bytes() - before) / 30 / nodes]}
    cpu = zip(cluster.agents, cpu_before, strict=True)
    figures["CPU at rest, ms/s"] = [(agent.cpu_ms() - earlier) / 30 for agent, earlier in cpu]
    for number in range(rounds):
        figures.setdefault("spread a change, s", []).append(cluster.spread_change(cluster.agents[1 + number], number))
        cluster.wait(2)
    for title, kind in [("resident memory, MiB", "Rss"), ("proportional memory, MiB", "Pss")]:
        figures[title] = [agent.memory_kib(kind) / 1024 for agent in cluster.agents]
    for _ in range(rounds):
        figures.setdefault("drop a killed node, s", []).append(cluster.drop_killed(cluster.agents[1]))
        cluster.add(1)
        cluster.converge()
        cluster.wait(2)
    print(f"{type(cluster).__name__}, {nodes} processes: {load}")
    return figures


def compare(keelson: str, nodes: int, rounds: int) -> bool:
    with closing(Keelson(keelson)) as cluster:
        ours = measure(cluster, nodes, rounds)
    with closing(Serf("serf")) as rival:
        theirs = measure(rival, nodes, rounds)
    print(f"| {nodes} processes | keelson | serf | ratio | target |\n|---|---|---|---|---|")
    ratios = {title: statistics.median(ours[title]) / statistics.median(theirs[title]) for title in ours}
    for title, ratio in ratios.items():
        print(
            f"| {title} | {summary(ours[title])} | {summary(theirs[title])} | {ratio:.2f} | {TARGETS.get(title, '')} |"
        )
    return all(ratios[title] <= target for title, target in TARGETS.items())


def safety(keelson: str, nodes: int, seconds: int, nice: int) -> bool:
    rule = "add table inet loss; add chain inet loss in { type filter hook input priority 0; }; "
    subprocess.run(["nft", rule + "add rule inet loss in numgen random mod 100 < 5 counter drop"], check=True)
    burners = [subprocess.Popen(["nice", f"-n{nice}", "sha256sum", "/dev/zero"]) for _ in os.sched_getaffinity(0)]
    try:
        with closing(Keelson(keelson)) as cluster:
            cluster.add(nodes)
            cluster.converge()
            load, end, pauses = Load(), time.time() + seconds, 0
            while time.time() < end:
                process = cluster.agents[pauses % nodes].process
                process.send_signal(signal.SIGSTOP)
                cluster.wait(2)
                process.send_signal(signal.SIGCONT)
                cluster.wait(8)
                pauses += 1
            deaths, refutations, sent = cluster.totals("deaths", "refutations", "datagrams_sent")
            rules = subprocess.run(["nft", "list ruleset"], check=True, capture_output=True, text=True).stdout
            lost = rules.split("packets ")[1].split()[0]
            print(f"{nodes} processes, {seconds} s, {lost} packets dropped beside {sent} datagrams sent; {load}")
            print(f"{pauses} pauses of 2 s, {refutations} suspicions refuted, {deaths} live nodes dropped")
            return deaths == 0
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
        subprocess.run(["nft", "delete table inet loss"], check=True)


def churn(keelson: str, nodes: int) -> bool:
    with closing(Keelson(keelson)) as cluster:
        load, began = Load(), time.time()
        cluster.add(nodes)
        print(f"{nodes} processes started in {time.time() - began:.1f} s, and agreed {cluster.converge():.1f} s later")
        began, victims = time.time(), cluster.agents[4::5]
        for victim in victims:
            cluster.kill(victim)
        cluster.add(len(victims))
        cluster.converge()
        print(f"{len(victims)} were killed and replaced; all agreed {time.time() - began:.1f} s after the first kill")
        lines = [line for agent in cluster.agents for _, line in agent.log if "no longer answers" in line]
        wrong = sum(line.split()[0] not in {victim.name for victim in victims} for line in lines)
        print(f"{wrong} live nodes dropped; {load}")
        return wrong == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=["compare", "safety", "churn"], help="beside serf; under loss; with turnover")
    parser.add_argument("--keelson", default=str(Path(__file__).resolve().parents[2] / "dist/keelson"))
    parser.add_argument("--nodes", type=int, nargs="+", help="default: 20 100, or 250 for churn")
    parser.add_argument("--rounds", type=int, default=7, help="kills and changes for each figure of compare")
    parser.add_argument("--seconds", type=int, default=600, help="length of each safety run")
    parser.add_argument("--nice", type=int, default=0, help="of the processes that keep the cores busy in safety")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    needs = {"compare": ("serf", "apt-get install serf"), "safety": ("nft", "apt-get install nftables")}
    for program, fix in [(args.keelson, "packaging/build"), needs.get(args.run, ("ip", "apt-get install iproute2"))]:
        if not shutil.which(program):
            parser.error(f"{program} is missing; run {fix}")
    if not args.isolated:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-u", *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    if args.run == "compare":
        passed = [compare(args.keelson, nodes, args.rounds) for nodes in args.nodes or [20, 100]]
    elif args.run == "safety":
        passed = [safety(args.keelson, nodes, args.seconds, args.nice) for nodes in args.nodes or [20, 100]]
    else:
        passed = [churn(args.keelson, nodes) for nodes in args.nodes or [250]]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
