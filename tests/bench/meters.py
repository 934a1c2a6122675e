"""Running totals of a cluster's work. The difference of two readings is the cost of what happened between them."""

import json
import os
import re
import ssl
import time
import urllib.request
from collections import Counter
from pathlib import Path

from daemon import Service
from figures import Load
from fleet import WORKERS, Fleet, feed
from hosts import LAB, Host
from published import MASTER, run

AUDIT_POLICY, AUDIT_LOG = "/etc/audit-everything.json", "/var/log/audit-everything.log"
# Everything but the kubelets' renewals of their Leases.
AUDITED = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "verbs": ["update"], "namespaces": ["kube-node-lease"]}, {"level": "Metadata"}],
}
MASTERS_UNITS = ("keelson", "kube-apiserver", "etcd")
# What the master sends and receives: by counter, the other side's address and the server's port.
TRAFFIC = {
    "API": (WORKERS, 6443),
    "own API": ("127.0.0.1", 6443),
    "join service": (WORKERS, 7471),
    "gossip": (WORKERS, 7470),
    "Nova": ("0.0.0.0/0", 8774),
    "store": ("0.0.0.0/0", 8080),
}


def cpu_ms(process: Path) -> float:
    """With the programs that it has run."""
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) * 1000 / os.sysconf("SC_CLK_TCK")


class Log:
    """A growing file of JSON lines."""

    def __init__(self, path: Path) -> None:
        self.file, self.unfinished = path.open("rb"), b""

    def new_lines(self) -> list[bytes]:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split(b"\n")
        return lines


class Meters:
    def __init__(self, master: Host, worker: Host, fleet: Fleet, logs: Path) -> None:
        """`logs` is the folder of OpenStack's."""
        self.master, self.fleet = master, fleet
        self.services = {unit: Service(master, unit) for unit in MASTERS_UNITS}
        self.services["full worker"] = Service(worker, "keelson")
        self.audit = Log(master.path(AUDIT_LOG))
        self.calls = {"Nova": Log(logs / "nova-calls.log"), "store": Log(logs / "swift-calls.log")}
        self.requests: Counter[str] = Counter()
        rules = {"input": "", "output": ""}
        for name, (address, port) in TRAFFIC.items():
            # On loopback, each packet passes both hooks.
            for hook, side in [("input", "saddr"), ("output", "daddr")][: 1 if name == "own API" else 2]:
                for end in (f"th sport {port}", f"th sport != {port} th dport {port}"):
                    rules[hook] += f'ip {side} {address} {end} counter comment "{name}"\n'
        chains = "".join(f"chain {hook} {{ type filter hook {hook} priority 0\n{rules[hook]}}}\n" for hook in rules)
        feed(f"table ip bench {{\n{chains}}}\n", LAB, "exec", master.name, "nft", "--file", "-")

    def read(self) -> dict[str, float]:
        """Requests are counted, CPU is in ms, and traffic is in KiB."""
        totals: dict[str, float] = {"seconds": time.monotonic()}
        totals |= {f"CPU of {name}": cpu_ms(service.process) for name, service in self.services.items()}
        totals["CPU of the machine"] = Load.busy_ms()
        totals["CPU of light workers"] = sum(cpu_ms(daemon) for daemon in self.fleet.daemons())
        totals |= self.traffic() | self.etcd()
        self.count_requests()
        return {**totals, **self.requests}

    def masters_cpu_ms(self) -> float:
        """Of its daemon, its API server and etcd."""
        return sum(cpu_ms(self.services[unit].process) for unit in MASTERS_UNITS)

    def traffic(self) -> dict[str, float]:
        totals = {f"traffic of {name}": 0.0 for name in TRAFFIC}
        rules = run(LAB, "exec", self.master.name, "nft", "list", "table", "ip", "bench")
        for count, name in re.findall(r'bytes (\d+) comment "(.*)"', rules):
            totals[f"traffic of {name}"] += int(count) / 1024
        devices = run(*self.fleet.in_router, "cat", "/proc/self/net/dev").splitlines()
        links = [line.split() for line in devices if "light-" in line]
        return totals | {"traffic of light workers": sum(int(link[1]) + int(link[9]) for link in links) / 1024}

    def etcd(self) -> dict[str, float]:
        pki = self.master.path("/etc/kubernetes/pki/etcd")
        context = ssl.create_default_context(cafile=pki / "ca.crt")
        context.load_cert_chain(pki / "healthcheck-client.crt", pki / "healthcheck-client.key")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(0, context))
        with direct.open(f"https://{MASTER}:2379/metrics", timeout=60) as answer:
            metrics = answer.read().decode()

        def total(name: str) -> float:
            return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", metrics, re.MULTILINE)))

        traffic = total("etcd_network_client_grpc_(?:sent|received)_bytes_total") / 1024
        return {"requests to etcd": total("grpc_server_msg_received_total"), "traffic of etcd": traffic}

    def count_requests(self) -> None:
        for name, log in self.calls.items():
            self.requests[f"requests to {name}"] += sum(json.loads(line)[0] == MASTER for line in log.new_lines())
        for event in map(json.loads, self.audit.new_lines()):
            # A watch is logged twice.
            if event["stage"] != ("ResponseStarted" if event["verb"] == "watch" else "ResponseComplete"):
                continue
            source = event["sourceIPs"][0]
            if event.get("userAgent", "").startswith("kube"):
                continue
            if source.startswith("10.78."):
                self.requests["requests of light workers"] += 1
            elif source in (MASTER, "127.0.0.1"):
                self.requests["requests of the master"] += 1
            elif source == "10.77.0.12":
                self.requests["requests of the full worker"] += 1
