"""Puts into new databases what every test needs. Usage: seed databases|identity|compute|dns"""

import sqlite3
import sys

import requests

from lab import ADDR, Json

KEYSTONE = f"http://{ADDR}:5000/v3"
NOVA = f"http://{ADDR}:8774/v2.1"
CATALOG = [
    ("swift", "object-store", "8080/v1/AUTH_$(project_id)s"),
    ("cinderv3", "volumev3", "8776/v3/$(project_id)s"),
    ("nova", "compute", "8774/v2.1"),
    ("placement", "placement", "8778"),
]


class Admin:
    def __init__(self) -> None:
        name = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**name, "password": "lab-admin"}}}
        auth = {"identity": identity, "scope": {"project": name}}
        reply = requests.post(f"{KEYSTONE}/auth/tokens", json={"auth": auth}, timeout=120)
        self.headers = {"X-Auth-Token": reply.headers["X-Subject-Token"]}

    def call(self, method: str, url: str, body: Json | None = None) -> Json:
        reply = requests.request(method, url, headers=self.headers, json=body, timeout=120)
        reply.raise_for_status()
        return reply.json() if reply.content else {}

    def create(self, kind: str, **fields: str) -> str:
        return str(self.call("POST", f"{KEYSTONE}/{kind}s", {kind: fields})[kind]["id"])

    def register(self, name: str, kind: str, location: str) -> None:
        service = self.create("service", name=name, type=kind)
        for interface in ("public", "internal"):
            url = f"http://{ADDR}:{location}"
            self.create("endpoint", service_id=service, interface=interface, region_id="RegionOne", url=url)


def databases() -> None:
    """The services read on one connection while they write on another, which takes a write-ahead log."""
    for name in ("keystone/keystone", "cinder/cinder", "nova/api", "nova/cell0", "nova/cell1", "nova/placement"):
        sqlite3.connect(f"{name}.db").execute("PRAGMA journal_mode=WAL")


def identity() -> None:
    admin = Admin()
    project = admin.create("project", name="service", domain_id="default")
    user = admin.create("user", name="service", domain_id="default", password="lab-service")
    admin_role = admin.call("GET", f"{KEYSTONE}/roles?name=admin")["roles"][0]["id"]
    for role in (admin_role, admin.create("role", name="service")):
        admin.call("PUT", f"{KEYSTONE}/projects/{project}/users/{user}/roles/{role}")
    for entry in CATALOG:
        admin.register(*entry)


def dns() -> None:
    """Designate enters the catalog only when a test starts it, since most clouds have none."""
    admin = Admin()
    if not admin.call("GET", f"{KEYSTONE}/services?type=dns")["services"]:
        admin.register("designate", "dns", "9001")


def compute() -> None:
    admin = Admin()
    admin.call(
        "POST", f"{NOVA}/flavors", {"flavor": {"id": "small", "name": "small", "vcpus": 1, "ram": 512, "disk": 1}}
    )
    zone = admin.call("POST", f"{NOVA}/os-aggregates", {"aggregate": {"name": "az-1", "availability_zone": "az-1"}})
    admin.call("POST", f"{NOVA}/os-aggregates/{zone['aggregate']['id']}/action", {"add_host": {"host": "lab"}})


{"databases": databases, "identity": identity, "compute": compute, "dns": dns}[sys.argv[1]]()
