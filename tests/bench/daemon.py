"""The daemon on a worker: at rest, and while other workers come and go."""

import os
import time
from functools import partial
from pathlib import Path

from figures import Table
from hosts import Api, Host, keelson_host, publish_for_hosts
from published import Published

# Five minutes hold one look for drift, the rarest thing that a resting daemon does.
REST = 300
TURNOVER = 45


class Service:
    def __init__(self, host: Host, unit: str) -> None:
        pid = host.sh(f"systemctl show --property=MainPID --value {unit}").strip()
        # Should it restart, this path is gone and the benchmark fails.
        self.process = host.path(f"/proc/{pid}")

    def memory_mib(self, kind: str = "Rss") -> float:
        lines = (self.process / "smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{kind}:")) / 1024

    def cpu_seconds(self) -> float:
        """With the programs that it has run."""
        ticks = (self.process / "stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def descriptors(self) -> int:
        return len(list((self.process / "fd").iterdir()))


def rest(worker: Host, table: Table) -> None:
    daemon, proxy = Service(worker, "keelson"), Service(worker, "keelson-api-proxy")
    before = daemon.cpu_seconds(), proxy.cpu_seconds()
    time.sleep(REST)
    table.begin(f"a worker at rest for {REST} s")
    # Only these two map this host's copy of the binary, so their shares add up to each page once.
    table.figure("the daemon and the API proxy together, MiB", [daemon.memory_mib("Pss") + proxy.memory_mib("Pss")], 17)
    table.figure("the daemon's resident memory, MiB", [daemon.memory_mib()])
    table.figure("its CPU, % of a core", [(daemon.cpu_seconds() - before[0]) / REST * 100], 0.5)
    table.figure("the API proxy's resident memory, MiB", [proxy.memory_mib()])
    table.figure("its CPU, % of a core", [(proxy.cpu_seconds() - before[1]) / REST * 100], 0.5)


def soak(cluster: Published, api: Api, worker: Host, table: Table, minutes: int) -> None:
    daemon = Service(worker, "keelson")
    samples: list[tuple[float, float, int]] = []
    last = time.monotonic() + minutes * 60
    while time.monotonic() < last:
        number, end = len(samples), time.monotonic() + TURNOVER
        with keelson_host(cluster, "workers", f"visitor-{number}", 20 + number % 200, baked=True) as visitor:
            api.time_boot(visitor)
            visitor.seconds_until("a line on the worker", partial(worker.lists, visitor))
        api.node("DELETE", visitor.name)
        time.sleep(max(0, end - time.monotonic()))
        samples.append((daemon.memory_mib(), daemon.memory_mib("Anonymous"), daemon.descriptors()))
    table.begin(f"{len(samples)} workers come and go in {minutes} minutes: the last third, beside the first")
    third = max(1, len(samples) // 3)
    titles = ["resident memory, MiB", "of that, heap and stacks", "open files"]
    for title, values in zip(titles, zip(*samples, strict=True), strict=True):
        table.ratio(title, list(values[-third:]), list(values[:third]), 1.05)
    table.figure("the most resident memory, MiB", [max(sample[0] for sample in samples)], 17)


def measure(keelson: Path, folder: Path, table: Table, minutes: int) -> None:
    cluster = publish_for_hosts(keelson, folder)
    with keelson_host(cluster, "masters", "master", 11, baked=False) as master:
        with keelson_host(cluster, "workers", "worker", 12, baked=False) as worker:
            api = Api(master, "admin.conf")
            api.time_boot(master)
            api.time_boot(worker)
            worker.seconds_until("a status of ready", worker.says_ready)
            # What follows a boot, such as giving back its memory, is not rest.
            time.sleep(45)
            rest(worker, table)
            if minutes:
                soak(cluster, api, worker, table, minutes)
