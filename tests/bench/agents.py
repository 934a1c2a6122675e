"""Clusters of real gossip processes on loopback: keelson's and serf's, behind one interface."""

import base64
import json
import os
import selectors
import signal
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Agent:
    index: int
    process: subprocess.Popen[bytes]
    # Each line of its log, with the time at which it was read.
    log: list[tuple[float, str]] = field(default_factory=list)
    unfinished: bytes = b""

    @property
    def name(self) -> str:
        return name_of(self.index)

    def logged(self, text: str, since: float) -> float | None:
        return next((at for at, line in self.log if at >= since and text in line), None)

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6

    def memory_kib(self, kind: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{kind}:"))


def name_of(index: int) -> str:
    return f"node-{index:04}"


def address_of(index: int) -> str:
    return f"127.1.{index // 200}.{index % 200 + 1}"


class Cluster(ABC):
    start_gap = 0.02

    def __init__(self, program: str) -> None:
        self.program = program
        self.scratch = tempfile.TemporaryDirectory(prefix="keelson-bench-")
        self.folder = Path(self.scratch.name)
        self.agents: list[Agent] = []
        self.started = 0
        self.logs = selectors.DefaultSelector()

    @abstractmethod
    def command(self, index: int) -> list[str]: ...

    @abstractmethod
    def agrees(self, agent: Agent) -> bool:
        """Whether it lists exactly the running agents."""

    @abstractmethod
    def dropped(self, agent: Agent, victim: Agent, since: float) -> float | None:
        """When it dropped the victim, if it has."""

    @abstractmethod
    def spread_change(self, origin: Agent, number: int) -> float:
        """Changes what one agent publishes. Returns the seconds until the last one has it."""

    def add(self, count: int) -> None:
        for index in range(self.started, self.started + count):
            process = subprocess.Popen(self.command(index), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            self.agents.append(Agent(index, process))
            assert process.stdout
            self.logs.register(process.stdout, selectors.EVENT_READ, self.agents[-1])
            self.wait(0.5 if index == 0 else self.start_gap)
        self.started += count

    def kill(self, agent: Agent) -> None:
        agent.process.kill()
        agent.process.wait()
        assert agent.process.stdout
        self.logs.unregister(agent.process.stdout)
        agent.process.stdout.close()
        self.agents.remove(agent)

    def close(self) -> None:
        for agent in list(self.agents):
            self.kill(agent)
        self.scratch.cleanup()

    def wait(self, seconds: float) -> None:
        """Lets time pass, reading the logs."""
        end = time.time() + seconds
        while (left := end - time.time()) > 0:
            for key, _ in self.logs.select(left):
                agent: Agent = key.data
                data = os.read(key.fd, 1 << 16)
                if not data:
                    raise RuntimeError(f"{agent.name} ended: {agent.log[-3:]}")
                *lines, agent.unfinished = (agent.unfinished + data).split(b"\n")
                agent.log += [(time.time(), line.decode()) for line in lines]

    def last(self, moment: Callable[[Agent], float | None]) -> float:
        """Waits until every agent has such a moment, and returns the latest."""
        moments: dict[int, float] = {}
        limit = time.time() + 400
        while waiting := [agent for agent in self.agents if agent.index not in moments]:
            if time.time() > limit:
                raise TimeoutError(f"{len(waiting)} agents never got there, among them {waiting[0].name}")
            self.wait(0.25)
            moments |= {agent.index: at for agent in waiting if (at := moment(agent)) is not None}
        return max(moments.values())

    def converge(self) -> float:
        began = time.time()
        return self.last(lambda agent: time.time() if self.agrees(agent) else None) - began

    def drop_killed(self, victim: Agent) -> float:
        began = time.time()
        self.kill(victim)
        return self.last(lambda agent: self.dropped(agent, victim, began)) - began


class Keelson(Cluster):
    """A moment is the modification time of a hosts file that shows the change."""

    def __init__(self, program: str) -> None:
        super().__init__(program)
        (self.folder / "key").write_bytes(base64.b64encode(os.urandom(32)))

    def command(self, index: int) -> list[str]:
        own = self.folder / name_of(index)
        own.mkdir()
        (own / "names").touch()
        options = {
            "name": name_of(index),
            "bind": f"{address_of(index)}:7470",
            "join": f"{address_of(0)}:7470",
            "key-file": self.folder / "key",
            "hosts-file": own / "hosts",
            "publish-file": own / "names",
            "state-dir": own,
        }
        return [self.program, "gossip", *(f"--{option}={value}" for option, value in options.items())]

    def shows(self, agent: Agent, test: Callable[[str], bool]) -> float | None:
        hosts = self.folder / agent.name / "hosts"
        return hosts.stat().st_mtime if hosts.exists() and test(hosts.read_text()) else None

    def agrees(self, agent: Agent) -> bool:
        lines = {f"{address_of(other.index)} {other.name}" for other in self.agents}
        return bool(self.shows(agent, lambda text: {line for line in text.splitlines() if " node-" in line} == lines))

    def dropped(self, agent: Agent, victim: Agent, since: float) -> float | None:
        return self.shows(agent, lambda text: victim.name not in text)

    def spread_change(self, origin: Agent, number: int) -> float:
        (self.folder / origin.name / "names").write_text(f"change-{number}=192.0.2.1\n")
        began = time.time()
        origin.process.send_signal(signal.SIGHUP)
        return self.last(lambda agent: self.shows(agent, lambda text: f" change-{number}\n" in text)) - began

    def totals(self, *counters: str) -> list[int]:
        began = time.time()
        for agent in self.agents:
            agent.process.send_signal(signal.SIGUSR1)
        self.last(lambda agent: agent.logged('"deaths"', began))
        stats = [json.loads([line for _, line in agent.log if '"deaths"' in line][-1]) for agent in self.agents]
        return [sum(one[counter] for one in stats) for counter in counters]


class Serf(Cluster):
    """A moment is a line in the log, so serf is charged for no event handler and no file."""

    # A join that serf's gossip misses waits minutes for its anti-entropy, and a rush makes that likely.
    start_gap = 0.3

    def command(self, index: int) -> list[str]:
        address = address_of(index)
        join = [f"-retry-join={address_of(0)}:7946", "-retry-interval=1s"] if index else []
        return [
            self.program,
            "agent",
            f"-node={name_of(index)}",
            f"-bind={address}",
            f"-rpc-addr={address}:7373",
            *join,
        ]

    def agrees(self, agent: Agent) -> bool:
        events = [line.split("serf: EventMember")[1].split() for _, line in agent.log if "serf: EventMember" in line]
        latest = {name: event for event, name, *_ in events}
        return {name for name, event in latest.items() if event != "Failed:"} == {other.name for other in self.agents}

    def dropped(self, agent: Agent, victim: Agent, since: float) -> float | None:
        return agent.logged(f"EventMemberFailed: {victim.name}", since)

    def spread_change(self, origin: Agent, number: int) -> float:
        asked, event = time.time(), f"EventMemberUpdate: {origin.name}"
        command = [self.program, "tags", f"-rpc-addr={address_of(origin.index)}:7373", f"-set=change={number}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL):
            ended = self.last(lambda agent: agent.logged(event, asked))
        # From the origin's own line, so that starting the client does not count.
        return ended - (origin.logged(event, asked) or asked)
