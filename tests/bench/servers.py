"""Many servers in the lab's Nova, which takes seconds to create one: they are copies of a real server's rows."""

import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from published import MASTER

# A server is created some time before its keelson starts.
AGE = timedelta(seconds=90)
# A master asks for the changes of the last two minutes.
LISTED_FOR = timedelta(minutes=2) - AGE


def copy_rows(database: sqlite3.Connection, table: str, key: str, old: str, new: str, **changes: Any) -> None:
    for row in database.execute(f"SELECT * FROM {table} WHERE {key} = ?", [old]).fetchall():
        fields = {**dict(row), **changes, "id": None, key: new}
        columns, marks = ", ".join(f'"{column}"' for column in fields), ", ".join("?" * len(fields))
        database.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", list(fields.values()))


def copy_master(nova: Path, addresses: dict[str, str]) -> dict[str, str]:
    """Adds a worker for each name and address. Returns their ids by name."""
    ids = {name: str(uuid.uuid4()) for name in addresses}
    then = (datetime.now(UTC) - AGE).strftime("%Y-%m-%d %H:%M:%S.%f")
    with closing(sqlite3.connect(nova / "cell1.db", timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        database.execute("ATTACH ? AS api", [str(nova / "api.db")])
        # Nova writes meanwhile, and a transaction that begins with a read cannot wait for it.
        database.execute("BEGIN IMMEDIATE")
        master, ports = database.execute(
            "SELECT uuid, network_info FROM instances JOIN instance_info_caches ON instance_uuid = uuid"
            " WHERE hostname = 'master'"
        ).fetchone()
        for name, new in ids.items():
            # On another hypervisor, so that the lab's does not look for their guests or ports.
            place = {"host": "fleet", "node": "fleet", "compute_id": None}
            own = {"hostname": name, "display_name": name, "created_at": then, "updated_at": then}
            copy_rows(database, "instances", "uuid", master, new, **place, **own)
            own_ports = ports.replace(f'"{MASTER}"', f'"{addresses[name]}"')
            copy_rows(database, "instance_info_caches", "instance_uuid", master, new, network_info=own_ports)
            for table in ("instance_extra", "instance_metadata", "instance_system_metadata", "instance_mappings"):
                copy_rows(database, table, "instance_uuid", master, new)
            database.execute(
                "UPDATE instance_metadata SET value = 'workers' WHERE instance_uuid = ? AND key = 'keelson-group'",
                [new],
            )
    return ids
