"""`up --root` and `repair` on a master's assets, beside a plain script and beside the machine's own limits."""

import hashlib
import json
import mmap
import os
import shutil
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from figures import MIB, Table, in_turn, uncache
from published import ASSETS, MASTER, TESTS, Published, masters_assets, pin_of, run, timed


class Installer:
    """Installs a published cluster's master into one folder, again and again."""

    def __init__(self, cluster: Published) -> None:
        self.cluster, self.tree = cluster, cluster.folder / "tree"
        conf, root = f"--conf={cluster.user_data('masters', 'boot-config')}", f"--root={self.tree}"
        self.up = [str(cluster.keelson), "up", root, conf, "--node-name=master", f"--address={MASTER}"]
        self.repair = [str(cluster.keelson), "repair", root]

    def clear(self) -> None:
        shutil.rmtree(self.tree, ignore_errors=True)
        os.sync()

    def by_script(self) -> dict[str, float]:
        self.clear()
        assets = masters_assets(self.cluster.assets)
        words = [word for asset in assets for word in (f"{self.cluster.url}/assets/{asset.name}", pin_of(asset))]
        return {"script": timed(TESTS / "bench/serial-install", self.tree, *words)}

    def cold(self) -> dict[str, float]:
        self.clear()
        return {"cold": timed(*self.up)}

    def again(self) -> dict[str, float]:
        figures = {"again": timed(*self.up), "repair": timed(*self.repair)}
        if changed := json.loads(run(*self.up, "--output=json"))["changed"]:
            raise RuntimeError(f"an `up` that should have nothing to do changed {changed} steps")
        return figures

    def peak_mib(self) -> float:
        """By GNU time, since a child of this process would inherit its peak."""
        self.clear()
        uncache(self.cluster.keelson)
        peak = self.cluster.folder / "peak"
        run("time", "--format=%M", f"--output={peak}", *self.up)
        return int(peak.read_text()) / 1024


def limits(folder: Path) -> dict[str, float]:
    """Each part of the work alone, by the fastest means at hand: OpenSSL, libdeflate and direct writes."""
    assets = masters_assets(ASSETS)
    archives = [asset for asset in assets if asset.suffix == ".gz"]
    downloaded = sum(asset.stat().st_size for asset in assets)
    # A gzip file ends with its inflated size.
    unpacked = sum(int.from_bytes(archive.read_bytes()[-4:], "little") for archive in archives)
    kept = downloaded + unpacked - sum(archive.stat().st_size for archive in archives)
    block = mmap.mmap(-1, 8 * MIB)
    block.write(os.urandom(len(block)))

    began = time.monotonic()
    # Unpacked files are hashed too, or `repair` could not verify them.
    for _ in range((downloaded + unpacked) // len(block)):
        hashlib.sha256(block)
    hashing = time.monotonic() - began
    inflating = timed("libdeflate-gunzip", "-t", *archives)
    began = time.monotonic()
    file = os.open(folder / "written", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.posix_fallocate(file, 0, kept)
    with ThreadPoolExecutor(8) as writers:
        list(writers.map(lambda offset: os.pwrite(file, block, offset), range(0, kept, len(block))))
    os.fsync(file)
    disk = time.monotonic() - began
    os.close(file)
    (folder / "written").unlink()
    limit = max(disk, (hashing + inflating) / len(os.sched_getaffinity(0)))
    return {"hashing": hashing, "inflating": inflating, "disk": disk, "limit": limit}


def tenfold(folder: Path) -> Path:
    """The same assets, each padded to ten times its size."""
    folder.mkdir()
    for asset in masters_assets(ASSETS):
        large, size = folder / asset.name, 10 * asset.stat().st_size
        if asset.suffix == ".gz":
            with tarfile.open(asset) as old, tarfile.open(large, "w:gz", compresslevel=0) as new:
                for member in old:
                    new.addfile(member, old.extractfile(member))
                padding = tarfile.TarInfo(str(Path(member.name).with_name("padding")))
                padding.size = size - new.offset
                with open("/dev/zero", "rb") as zeros:
                    new.addfile(padding, zeros)
        else:
            os.truncate(shutil.copy(asset, large), size)
        with large.open("rb") as file:
            Path(f"{large}.sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())
    return folder


def speed(keelson: Path, folder: Path, table: Table, rounds: int) -> None:
    installer = Installer(Published(keelson, folder).publish())
    # Once unmeasured, so that neither contender is the one that reads the mirror's files from disk.
    installer.by_script()
    figures = in_turn(3 * rounds, installer.by_script, installer.cold, installer.again, lambda: limits(folder))
    table.begin(f"{sum(asset.stat().st_size for asset in masters_assets(ASSETS)) / 1e6:.0f} MB of assets, s")
    table.ratio("a cold `up`, beside the script", figures["cold"], figures["script"], 1 / 4)
    table.ratio("an `up` with nothing to do", figures["again"], figures["script"], 1 / 50)
    table.ratio("`repair`", figures["repair"], figures["script"], 1 / 5)
    table.figure("hashing alone, on one core", figures["hashing"])
    table.figure("inflating alone, on one core", figures["inflating"])
    table.figure("the disk alone", figures["disk"])
    table.ratio("a cold `up`, beside the limit that those set", figures["cold"], figures["limit"])


def memory(keelson: Path, folder: Path, table: Table, rounds: int) -> None:
    real = Installer(Published(keelson, folder / "real").publish())
    large = Installer(Published(keelson, folder / "large", tenfold(folder / "tenfold")).publish())
    figures = in_turn(rounds, lambda: {"real": real.peak_mib(), "large": large.peak_mib()})
    table.begin("peak memory of a cold `up`, MiB")
    table.figure("a master's assets", figures["real"], 22)
    table.figure("ten times their size", figures["large"], 22)
    table.ratio("the one beside the other", figures["large"], figures["real"], 1.1)
