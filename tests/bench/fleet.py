"""Light workers: each is the real daemon in namespaces of its own, with the programs of stand-ins/ around it.

They are behind a router, since on the bridge each one's ARP requests would reach all the others.
"""

import json
import os
import shutil
import stat
import subprocess
import threading
from pathlib import Path

from cloud import OnOpenStack
from hosts import Host
from kubelets import Kubelet
from published import CLUSTER, LAB_DIR, Published, run
from servers import copy_master

STAND_INS = Path(__file__).resolve().with_name("stand-ins")
# The scripts in stand-ins/ have these addresses too.
ROUTER, WORKERS, PODS = "10.77.0.2", "10.78.0.0/16", "10.128.0.0/12"
SEARCH_PATH = "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"


def feed(text: str, *command: str | Path) -> None:
    subprocess.run(command, input=text, text=True, check=True)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Worker:
    def __init__(self, fleet: "Fleet", number: int) -> None:
        self.name, self.address = f"light-{number:04}", f"10.78.{number // 250}.{number % 250 + 1}"
        self.folder = fleet.folder / self.name
        self.kubelet = Kubelet(self.name, self.address, number, self.path)
        (self.folder / "memory").mkdir(parents=True)
        write(self.folder / "disk/etc/hosts", "127.0.0.1 localhost\n")
        layers = f"{fleet.image}:{LAB_DIR / 'rootfs'}"
        # Below the stand-in kubelets, whose Leases must not expire while the workers are busy.
        apart = ["nice", "unshare", "--mount", "--uts", "--ipc", "--net", "--pid", "--kill-child"]
        self.process = subprocess.Popen(
            [*apart, STAND_INS / "init", self.name, self.address, fleet.router, self.folder, layers, fleet.cgroup],
            env={"PATH": SEARCH_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        assert self.process.stdout
        if not self.process.stdout.readline():
            raise RuntimeError(f"{self.name} could not be built")
        threading.Thread(target=self.kubelet.run, args=[self.process.stdout], daemon=True).start()

    def path(self, inside: str) -> Path:
        # `unshare` is in the worker's mount namespace, so its root has moved too.
        return Path(f"/proc/{self.process.pid}/root{inside}")

    def insert_config_drive(self, server: str) -> None:
        tags = {"keelson-cluster": CLUSTER, "keelson-group": "workers"}
        metadata = {"uuid": server, "name": self.name, "hostname": self.name, "availability_zone": "az-1", "meta": tags}
        write(self.path("/var/lib/cloud/seed/config_drive/openstack/latest/meta_data.json"), json.dumps(metadata))

    def power_on(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")

    def says_ready(self) -> bool:
        status = self.path("/run/keelson/status.json")
        return status.exists() and json.loads(status.read_text())["state"] == "ready"

    def last_words(self) -> str:
        log = self.path("/var/log/keelson.log").read_text().splitlines()[-12:]
        return "\n".join([f"{self.name}:", *log, f"its kubelet's last error: {self.kubelet.last_error}"])


class Fleet:
    def __init__(self, cluster: OnOpenStack, hosts: list[Host]) -> None:
        """`hosts` get a route to the workers."""
        self.folder, self.nova = cluster.folder / "fleet", cluster.folder.parent / "openstack/nova"
        self.image = self.folder / "image"
        self.workers: list[Worker] = []
        self.bake(cluster)
        # keelson knows its daemon by this name. Below a host's cgroup, the lab removes it with that host.
        cgroups = (hosts[-1].folder / "cgroups").read_text().splitlines()
        self.cgroup = Path(next((it for it in cgroups if "/systemd/" in it), cgroups[0])) / "keelson.service"
        self.cgroup.mkdir()
        # The namespace lasts until this program's end closes the pipe.
        self.routing = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward && echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.routing.stdout
        self.routing.stdout.readline()
        self.router = f"/proc/{self.routing.pid}/ns/net"
        self.in_router = ["nsenter", f"--net={self.router}"]
        run("ip", "link", "add", "fleet", "master", "br0", "up", "type", "veth", "peer", "eth0", "netns", self.router)
        feed(f"address add {ROUTER}/24 dev eth0\nlink set eth0 up\n", *self.in_router, "ip", "-batch", "-")
        route = f"ip route add {WORKERS} via {ROUTER}"
        run(*route.split())
        for host in hosts:
            host.sh(route)

    def bake(self, cluster: OnOpenStack) -> None:
        """One pre-baked disk for all, so that no worker downloads or stores assets."""
        # A worker on OpenStack reads no store, so a cluster with the same assets and no cloud gives the programs.
        tree, other = self.folder / "tree", Published(cluster.keelson, self.folder / "baking").publish()
        other.operator("up", f"--root={tree}", f"--conf={other.user_data('workers', 'boot-config')}")
        # Without the list of its files, each worker would keep copies of the CNI plugins as the image's originals.
        for file in ("etc/systemd/system/keelson.service", "var/lib/keelson/files.json"):
            write(self.image / file, (tree / file).read_text())
        (tree / "opt").rename(self.image / "opt")
        boot = cluster.operator("user-data", "--group=workers", "--format=boot-config")
        write(self.image / "etc/keelson/boot.yaml", boot)
        (self.image / "etc/keelson/boot.yaml").chmod(0o600)
        write(self.image / "etc/resolv.conf", "")
        write(self.image / "run/stand-ins/cgroup/cgroup.controllers", "cpu cpuset memory pids\n")
        for folder in ("dev", "usr/local/sbin", "run/stand-ins/units", "run/systemd/system", "run/systemd/units"):
            (self.image / folder).mkdir(parents=True, exist_ok=True)
        for device, minor in {"null": 3, "console": 3, "kmsg": 3, "urandom": 9}.items():
            os.mknod(self.image / "dev" / device, stat.S_IFCHR | 0o666, os.makedev(1, minor))
        for program, script in {"systemctl": "systemctl", "ip": "iproute", "bridge": "iproute"}.items():
            shutil.copy(STAND_INS / script, self.image / "usr/local/sbin" / program)

    def add(self, count: int) -> list[Worker]:
        """Returns workers that are servers in Nova, and still off."""
        new = [Worker(self, number) for number in range(len(self.workers), len(self.workers) + count)]
        self.workers += new
        routes = "".join(f"link set {it.name} up\nroute add {it.address} dev {it.name}\n" for it in new)
        feed(routes, *self.in_router, "ip", "-batch", "-")
        servers = copy_master(self.nova, {worker.name: worker.address for worker in new})
        for worker in new:
            worker.insert_config_drive(servers[worker.name])
        return new

    def daemons(self) -> list[Path]:
        """The folders in /proc of those that run."""
        files = {worker: worker.path("/run/stand-ins/units/keelson.service.pid") for worker in self.workers}
        return [worker.path(f"/proc/{int(file.read_text())}") for worker, file in files.items() if file.exists()]

    def close(self) -> None:
        for process in [*(worker.process for worker in self.workers), self.routing]:
            process.kill()
            process.wait()
