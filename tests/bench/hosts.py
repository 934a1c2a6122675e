"""The lab's hosts, timed from power-on, and the API of the master among them."""

import argparse
import base64
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from published import ASSETS, LAB_DIR, MASTER, TESTS, Published, pin_of, run

LAB = TESTS / "lab/lab"
PATIENCE = 300


def arguments_for_a_lab(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Those of `parser`, and those that every benchmark in a lab has. Exits if no lab could run."""
    parser.add_argument("--keelson", type=Path, default=TESTS.parent / "dist/keelson")
    parser.add_argument("--in-lab", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.keelson.is_file():
        parser.error(f"{args.keelson} is missing; run packaging/build")
    if os.geteuid() != 0:
        parser.error("the lab needs root; use sudo")
    return args


def run_again_in_a_lab() -> int:
    """This program, with `--in-lab`, on the bridge of a new lab."""
    os.environ["LAB_NAME"] = f"bench-{os.getpid()}"
    # The guard takes the lab down when its input ends, so also after a Ctrl-C.
    with subprocess.Popen([LAB, "guard"], stdin=subprocess.PIPE, process_group=0):
        return subprocess.call([LAB, "net", sys.executable, "-u", *sys.argv, "--in-lab"])


class Host:
    def __init__(self, name: str, number: int, user_data: Path, *options: str) -> None:
        self.name, self.folder = name, LAB_DIR / "labs" / os.environ["LAB_NAME"] / "hosts" / name
        run(LAB, "create", name, f"{MASTER.rpartition('.')[0]}.{number}", "--user-data", user_data, *options)

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind:
            print(self.sh(f"{(TESTS / 'lab/lib/diagnose.sh').read_text()}\ntail /var/log/cloud-init-output.log; true"))
        run(LAB, "destroy", self.name)

    def sh(self, script: str) -> str:
        return run(LAB, "exec", self.name, "bash", "-c", script)

    def path(self, inside: str) -> Path:
        """Where a file of the running host is. Reading it there starts no process, so it slows no boot."""
        return Path(f"/proc/{(self.folder / 'pid').read_text().strip()}/root{inside}")

    def power_on(self) -> None:
        self.powered_on = time.monotonic()
        run(LAB, "boot", self.name)

    def seconds_until(self, what: str, is_so: Callable[[], bool]) -> float:
        """Since power-on."""
        while not is_so():
            if time.monotonic() > self.powered_on + PATIENCE:
                raise TimeoutError(f"{self.name} never had {what}")
            time.sleep(0.05)
        return time.monotonic() - self.powered_on

    def lists(self, other: "Host") -> bool:
        return other.name in self.path("/etc/hosts").read_text().split()

    def says_ready(self) -> bool:
        status = self.path("/run/keelson/status.json")
        return status.exists() and json.loads(status.read_text())["state"] == "ready"


class Api:
    """One connection, as the user of a kubeconfig that the master will write."""

    def __init__(self, master: Host, kubeconfig: str) -> None:
        self.master, self.kubeconfig = master, f"/etc/kubernetes/{kubeconfig}"
        self.connection: http.client.HTTPSConnection | None = None

    def connect(self) -> http.client.HTTPSConnection:
        fields = re.findall(r"client-(?:certificate|key)(-data)?: (\S+)", self.master.path(self.kubeconfig).read_text())
        parts = [base64.b64decode(value) if data else self.master.path(value).read_bytes() for data, value in fields]
        pair = self.master.folder / "client.pem"
        pair.write_bytes(b"".join(parts))
        context = ssl.create_default_context(cafile=self.master.path("/etc/kubernetes/pki/ca.crt"))
        context.load_cert_chain(pair)
        return http.client.HTTPSConnection(MASTER, 6443, timeout=10, context=context)

    def node(self, method: str, name: str) -> Any:
        self.connection = self.connection or self.connect()
        try:
            self.connection.request(method, f"/api/v1/nodes/{name}")
            return json.load(self.connection.getresponse())
        except OSError:
            self.connection.close()
            raise

    def is_ready(self, host: Host) -> bool:
        try:
            node = self.node("GET", host.name)
        except OSError:
            return False
        conditions = node["status"].get("conditions", []) if node["kind"] == "Node" else []
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def time_boot(self, host: Host) -> float:
        host.power_on()
        return host.seconds_until("a Ready Node", lambda: self.is_ready(host))


def lab_settings(cluster: Published) -> str:
    settings = (TESTS / "lab/settings.yaml").read_text().replace("@ASSETS@", f"{cluster.url}/assets")
    for image in ("pause", "busybox"):
        settings = settings.replace(f"@{image.upper()}@", pin_of(ASSETS / f"{image}.tar"))
    return settings


def publish_for_hosts(keelson: Path, folder: Path) -> Published:
    cluster = Published(keelson, folder)
    return cluster.publish(lab_settings(cluster))


def keelson_host(cluster: Published, group: str, name: str, number: int, baked: bool) -> Host:
    host = Host(name, number, cluster.user_data(group, "cloud-init"))
    if baked:
        disk = host.folder / "disk"
        run(cluster.keelson, "up", f"--root={disk}", f"--conf={cluster.user_data(group, 'boot-config')}")
    return host
