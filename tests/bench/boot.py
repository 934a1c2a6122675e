"""Power-on to a Ready Node, beside `kubeadm init` and `kubeadm join`."""

import os
import time
from pathlib import Path

from figures import Table, in_turn
from hosts import Api, Host, keelson_host, publish_for_hosts
from published import LAB_DIR, MASTER, TESTS, Published, masters_assets


def let_settle() -> None:
    """A worker joins a master whose controllers have started, and pays for nobody's unwritten files."""
    time.sleep(8)
    os.sync()


def by_keelson(cluster: Published, baked: bool) -> dict[str, float]:
    figures, kind = {}, "baked " if baked else ""
    with keelson_host(cluster, "masters", "master", 11, baked) as master:
        with keelson_host(cluster, "workers", "worker", 12, baked) as worker:
            api = Api(master, "admin.conf")
            for host in (master, worker):
                let_settle()
                figures[f"{kind}{host.name}"] = api.time_boot(host)
                figures[f"{kind}{host.name} says"] = host.seconds_until("a status of ready", host.says_ready)
    return figures


def by_kubeadm(cluster: Published) -> dict[str, float]:
    def kubeadm_host(name: str, number: int, script: str) -> Host:
        archives = [asset.name for asset in masters_assets(cluster.assets) if asset.suffix == ".gz"]
        user_data = cluster.folder / script
        user_data.write_text(f"#!/bin/sh\nexec /kubeadm/{script} {cluster.url} {MASTER} {' '.join(archives)}\n")
        return Host(name, number, user_data, "--bind", f"{TESTS}/bench/kubeadm:/kubeadm:ro")

    figures = {}
    with kubeadm_host("master", 11, "init") as master, kubeadm_host("worker", 12, "join") as worker:
        api = Api(master, "super-admin.conf")
        for host in (master, worker):
            let_settle()
            figures[f"kubeadm {host.name}"] = api.time_boot(host)
            host.sh("cloud-init status --wait")
    return figures


def measure(keelson: Path, folder: Path, table: Table, rounds: int) -> None:
    cluster = publish_for_hosts(keelson, folder)
    (cluster.www / "kubeadm").symlink_to(LAB_DIR / "kubeadm")
    figures = in_turn(
        rounds, lambda: by_kubeadm(cluster), lambda: by_keelson(cluster, False), lambda: by_keelson(cluster, True)
    )
    table.begin("power-on to a Ready Node, s")
    for role, command, target in [("master", "init", 0.5), ("worker", "join", 0.4)]:
        theirs = figures[f"kubeadm {role}"]
        table.ratio(f"a {role}, beside `kubeadm {command}`", figures[role], theirs, target)
        table.ratio("from a pre-baked image", figures[f"baked {role}"], theirs)
        table.figure("until `keelson status` says ready, not pre-baked", figures[f"{role} says"])
