"""Runs Designate's central, worker, producer, mDNS and API services in one process.

The pool's only name server is mDNS itself, so records turn ACTIVE and can be queried.
"""

import designate.cmd  # noqa: F401 (applies eventlet's patches)

import sqlite3
import sys
import threading

from designate import objects, utils
from designate.api import service as api
from designate.central import service as central
from designate.conf import CONF
from designate.context import DesignateContext
from designate.manage.database import DatabaseCommands
from designate.mdns import service as mdns
from designate.objects.adapters import DesignateAdapter
from designate.producer import service as producer
from designate.worker import service as worker
from oslo_log import log

from lab import ADDR

MDNS = {"host": ADDR, "port": 5354}
POOL = {
    "ns_records": [{"hostname": "ns.lab.test.", "priority": 1}],
    "nameservers": [MDNS],
    "targets": [{"type": "fake", "masters": [MDNS], "options": MDNS}],
}


def configure_default_pool(service: central.Service) -> None:
    context = DesignateContext.get_admin_context(all_tenants=True)
    pool: objects.Pool = service.get_pool(context, CONF["service:central"].default_pool_id)
    if not pool.targets:
        service.update_pool(context, DesignateAdapter.parse("YAML", POOL, pool))


CONF.import_group("keystone_authtoken", "keystonemiddleware.auth_token")
utils.read_config("designate", sys.argv)
log.setup(CONF, "designate")

sqlite3.connect("designate/designate.db").execute("PRAGMA journal_mode=WAL")
central_service = central.Service()
DatabaseCommands().sync()
central_service.start()
configure_default_pool(central_service)
worker.Service().start()
producer.Service().start()
mdns.Service().start()
api.Service().start()
threading.Event().wait()
