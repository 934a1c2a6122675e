"""What every benchmark prints: medians with their range, the load beside them, and whether targets were met."""

import os
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

MIB = 1 << 20


class Load:
    """How busy the machine has been since this was made."""

    def __init__(self) -> None:
        self.before = self.ticks()

    @staticmethod
    def ticks() -> list[int]:
        return [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]

    @classmethod
    def busy_ms(cls) -> float:
        """Of all cores, since the machine's boot."""
        user, nice, system, _idle, _waiting, interrupts, soft_interrupts, _stolen = cls.ticks()
        return (user + nice + system + interrupts + soft_interrupts) * 1000 / os.sysconf("SC_CLK_TCK")

    def __str__(self) -> str:
        spent = [now - before for now, before in zip(self.ticks(), self.before, strict=True)]
        return f"CPUs {(spent[3] + spent[4]) / sum(spent):.1%} idle, load average {os.getloadavg()[0]:.1f}"


def uncache(program: str | Path) -> None:
    """A file that has just been written is mapped in larger pieces, which adds a varying MiB or two to its process."""
    with Path(shutil.which(program) or program).open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def summary(values: list[float]) -> str:
    spread = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
    return f"{statistics.median(values):.3g}{spread}"


def in_turn(rounds: int, *contenders: Callable[[], dict[str, float]]) -> dict[str, list[float]]:
    """Runs each once in every round, so that a change of load falls on all alike."""
    figures: dict[str, list[float]] = {}
    for _ in range(rounds):
        for contender in contenders:
            for title, value in contender().items():
                figures.setdefault(title, []).append(value)
    return figures


class Table:
    """Printed as Markdown, a row at a time."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def begin(self, title: str) -> None:
        print(f"\n| {title} | measured | beside | ratio | at most |\n|---|---|---|---|---|")

    def figure(self, title: str, values: list[float], most: float | None = None) -> None:
        print(f"| {title} | {summary(values)} | | | {self.judge(title, statistics.median(values), most)} |")

    def ratio(self, title: str, ours: list[float], theirs: list[float], most: float | None = None) -> None:
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"| {title} | {summary(ours)} | {summary(theirs)} | {ratio:.3g} | {self.judge(title, ratio, most)} |")

    def judge(self, title: str, value: float, most: float | None) -> str:
        if most is None:
            return ""
        if value <= most:
            return f"{most:.3g}"
        self.missed.append(title)
        return f"{most:.3g}: MISSED"

    def conclude(self) -> int:
        """Returns the exit status."""
        print(f"\nmissed: {'; '.join(self.missed)}" if self.missed else "\nevery target was met")
        return 1 if self.missed else 0
