"""What kubelet does for its Node: it reports the status, and renews the Lease. It runs no pod."""

import hashlib
import http.client
import json
import select
import ssl
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from published import MASTER

# kubelet's defaults, in seconds.
LEASE_INTERVAL, STATUS_INTERVAL = 10, 300
# kubelet lists at most 50, and they are most of a Node's size.
IMAGES = 20
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
GOLDEN_RATIO = 1.618034


def now(form: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.now(UTC).strftime(form)


def image(number: int) -> dict[str, Any]:
    name, digest = f"registry.example.org/team/service-{number}", hashlib.sha256(bytes([number])).hexdigest()
    return {"names": [f"{name}@sha256:{digest}", f"{name}:v1.{number}.0"], "sizeBytes": 50_000_000 + number}


class Kubelet:
    def __init__(self, name: str, address: str, number: int, path: Callable[[str], Path]) -> None:
        self.name, self.address, self.path = name, address, path
        # Spreads the reports evenly over their interval, for any number of nodes.
        self.phase = number * GOLDEN_RATIO % 1 * STATUS_INTERVAL
        self.connection: http.client.HTTPSConnection | None = None
        self.lease: Any = None
        self.is_ready, self.since = False, now()
        self.last_error = ""

    def run(self, starts: IO[bytes]) -> None:
        """Each line is a start of kubelet. Returns when the lines end."""
        poll = select.poll()
        poll.register(starts, select.POLLIN)
        while starts.readline():
            self.connection, self.lease, reported, renewed = None, None, None, 0.0
            while True:
                try:
                    if time.monotonic() >= renewed + LEASE_INTERVAL:
                        self.renew_lease()
                        renewed = time.monotonic()
                    if not self.is_ready and any(self.path("/etc/cni/net.d").glob("*.conflist")):
                        self.is_ready, self.since = True, now()
                    due = (self.is_ready, (time.monotonic() + self.phase) // STATUS_INTERVAL)
                    if due != reported:
                        self.report()
                        reported = due
                    pause = LEASE_INTERVAL if self.is_ready else 1
                except (OSError, http.client.HTTPException) as error:
                    self.connection, self.lease, self.last_error, pause = None, None, repr(error), 1
                if poll.poll(pause * 1000):
                    break

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Returns None for what does not exist."""
        if not self.connection:
            pki = self.path("/etc/kubernetes/pki")
            context = ssl.create_default_context(cafile=pki / "ca.crt")
            context.load_cert_chain(pki / "kubelet-client.crt", pki / "kubelet-client.key")
            self.connection = http.client.HTTPSConnection(MASTER, 6443, timeout=10, context=context)
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "User-Agent": "kubelet/stand-in"}
        self.connection.request(method, path, body and json.dumps(body).encode(), headers)
        answer = self.connection.getresponse()
        text = answer.read()
        if answer.status >= 400 and (method, answer.status) != ("GET", 404):
            raise http.client.HTTPException(f"{method} {path}: {answer.status} {text[:300]!r}")
        return None if answer.status == 404 else json.loads(text)

    def renew_lease(self) -> None:
        spec = {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now("%Y-%m-%dT%H:%M:%S.%fZ")}
        if lease := self.lease or self.call("GET", f"{LEASES}/{self.name}"):
            self.lease = self.call("PUT", f"{LEASES}/{self.name}", {**lease, "spec": spec})
        else:
            self.lease = self.call("POST", LEASES, {"metadata": {"name": self.name}, "spec": spec})

    def report(self) -> None:
        def condition(kind: str, holds: bool, reason: str, message: str) -> dict[str, str]:
            times = {"lastHeartbeatTime": now(), "lastTransitionTime": self.since}
            return {"type": kind, "status": str(holds), "reason": reason, "message": message, **times}

        ready = ("KubeletReady", "kubelet is posting ready status")
        unready = ("KubeletNotReady", "container runtime network not ready: NetworkPluginNotReady")
        resources = {"cpu": "8", "ephemeral-storage": "80Gi", "hugepages-2Mi": "0", "memory": "32Gi", "pods": "110"}
        machine = hashlib.sha256(self.name.encode()).hexdigest()[:32]
        labels = {"kubernetes.io/hostname": self.name}
        for prefix in ("kubernetes.io", "beta.kubernetes.io"):
            labels |= {f"{prefix}/os": "linux", f"{prefix}/arch": "amd64"}
        status = {
            "addresses": [{"type": "InternalIP", "address": self.address}, {"type": "Hostname", "address": self.name}],
            "capacity": resources,
            "allocatable": resources,
            "conditions": [
                condition("MemoryPressure", False, "KubeletHasSufficientMemory", "kubelet has sufficient memory"),
                condition("DiskPressure", False, "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
                condition("PIDPressure", False, "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
                condition("Ready", self.is_ready, *(ready if self.is_ready else unready)),
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": [image(number) for number in range(IMAGES)],
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": BOOT_ID,
                "containerRuntimeVersion": "containerd://1.7.24",
                "kernelVersion": "6.1.0-28-cloud-amd64",
                "kubeletVersion": "v1.34.3",
                "machineID": machine,
                "operatingSystem": "linux",
                "osImage": "Debian GNU/Linux 12 (bookworm)",
                "systemUUID": machine,
            },
        }
        self.call("PATCH", f"/api/v1/nodes/{self.name}/status", {"metadata": {"labels": labels}, "status": status})
