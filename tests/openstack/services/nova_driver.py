"""Nova's fake hypervisor, which also plugs volumes into the lab's hosts."""

import subprocess
from typing import Any

from nova import objects
from nova.virt import driver, fake

from lab import HERE, STATE


def hotplug(action: str, server: objects.Instance, connection: dict[str, Any]) -> None:
    """A failure here fails Nova's attach or detach."""
    with (STATE / "log/hotplug.log").open("a") as log:
        command = [str(HERE / "hotplug"), action, server.uuid, connection["serial"]]
        subprocess.run(command, stdout=log, stderr=log, timeout=60, check=True)


def connections(block_device_info: Any) -> list[dict[str, Any]]:
    mappings = driver.block_device_info_get_mapping(block_device_info)
    return [m["connection_info"] for m in mappings if m["connection_info"]]


class HotplugDriver(fake.FakeDriver):
    def default_root_device_name(self, instance: Any, image_meta: Any, root_bdm: Any) -> str:
        return "/dev/vda"

    def attach_volume(self, context: Any, connection: Any, server: Any, *args: Any, **kwargs: Any) -> None:
        hotplug("attach", server, connection)

    def detach_volume(self, context: Any, connection: Any, server: Any, *args: Any, **kwargs: Any) -> None:
        hotplug("detach", server, connection)

    def spawn(self, context: Any, server: Any, *args: Any, **kwargs: Any) -> None:
        super().spawn(context, server, *args, **kwargs)
        for connection in connections(kwargs.get("block_device_info")):
            hotplug("attach", server, connection)

    def destroy(
        self, context: Any, server: Any, network_info: Any, block_device_info: Any = None, **kwargs: Any
    ) -> None:
        for connection in connections(block_device_info):
            hotplug("detach", server, connection)
        super().destroy(context, server, network_info, block_device_info, **kwargs)
