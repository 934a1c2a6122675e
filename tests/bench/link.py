"""A cold `up --root` over a link that is slow to answer, and whose connections drop."""

import fcntl
import os
import queue
import struct
import threading
import time
from pathlib import Path

from figures import MIB, Table, in_turn
from install import Installer
from published import ASSETS, Published, masters_assets, run

NEAR, FAR = "192.0.2.1", "192.0.2.2"
ROUND_TRIP = 0.1
DROPS_AFTER = 16 * MIB + 1
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def start_link() -> None:
    """Makes FAR a name for this namespace that is ROUND_TRIP away. Unlike netem, a tunnel is in every kernel."""
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH", b"far", IFF_TUN_NO_PI))
    run("ip", "address", "add", NEAR, "peer", FAR, "dev", "far")
    # Large packets, so that Python keeps up.
    run("ip", "link", "set", "far", "mtu", "65000", "txqueuelen", "10000", "up")
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        while packet := os.read(tunnel, 65536):
            under_way.put((time.monotonic() + ROUND_TRIP / 2, packet))

    def deliver() -> None:
        while True:
            due, packet = under_way.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            # Swapping the addresses turns the packet round, and changes no checksum.
            if packet[0] >> 4 == 4:
                os.writev(tunnel, [packet[:12], packet[16:20], packet[12:16], memoryview(packet)[20:]])

    for work in (take, deliver):
        threading.Thread(target=work, daemon=True).start()


def with_drops(installer: Installer) -> dict[str, float]:
    mirror = installer.cluster.mirror
    mirror.transfers, mirror.drops_after = [], DROPS_AFTER
    seconds = installer.cold()["cold"]
    mirror.drops_after = None
    transfers = [transfer for transfer in mirror.transfers if transfer.path.startswith("/assets/")]
    assets = masters_assets(ASSETS)
    if len(transfers) == len(assets):
        raise RuntimeError("no connection was dropped, so no download had to resume")
    return {
        "dropping": seconds,
        "drops": len(transfers) - len(assets),
        "overlap": max(sum(other.began <= one.began < other.ended for other in transfers) for one in transfers),
        "twice": sum(transfer.length for transfer in transfers) - sum(asset.stat().st_size for asset in assets),
    }


def measure(keelson: Path, folder: Path, table: Table, rounds: int) -> None:
    start_link()
    installer = Installer(Published(keelson, folder, address=FAR).publish())
    figures = in_turn(rounds, installer.by_script, installer.cold, lambda: with_drops(installer))
    table.begin(f"with a round trip of {ROUND_TRIP * 1000:.0f} ms")
    table.ratio("a cold `up` beside the script, s", figures["cold"], figures["script"], 1 / 2)
    table.ratio("with drops, beside the script with none, s", figures["dropping"], figures["script"])
    table.figure("connections dropped", figures["drops"])
    table.figure("downloads at once", figures["overlap"])
    table.figure("bytes fetched twice, in all rounds", [sum(figures["twice"])], 0)
