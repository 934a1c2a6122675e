data "openstack_networking_subnet_v2" "nodes" {
  subnet_id = var.subnet_id
}

locals {
  prefix = coalesce(var.prefix, split(".", var.spec.name)[0])

  masters = { for member in var.spec.etcd.members : "master-${member}" => {
    role      = "control-plane"
    group     = var.masters.group
    flavor    = var.masters.flavor
    zone      = lookup(var.masters.zones, member, null)
    user_data = lookup(var.masters.user_data, member, "")
  } }
  workers = merge([for group, it in var.workers : { for index in range(it.count) : "${group}-${index + 1}" => {
    role      = "worker"
    group     = group
    flavor    = it.flavor
    zone      = it.zone
    user_data = it.user_data
  } }]...)
  nodes = merge(local.workers, local.masters)

  # A port also gets an address from each SLAAC subnet of its network.
  is_ipv6 = data.openstack_networking_subnet_v2.nodes.ip_version == 6
  addresses = { for key, port in openstack_networking_port_v2.node :
    key => [for ip in port.all_fixed_ips : ip if can(regex(":", ip)) == local.is_ipv6][0]
  }
}

resource "openstack_networking_port_v2" "node" {
  for_each = local.nodes

  name           = "${local.prefix}-${each.key}"
  network_id     = data.openstack_networking_subnet_v2.nodes.network_id
  admin_state_up = true
  security_group_ids = concat(
    [openstack_networking_secgroup_v2.group["nodes"].id],
    each.value.role == "worker" ? [] : [openstack_networking_secgroup_v2.group["masters"].id],
  )

  fixed_ip {
    subnet_id = var.subnet_id
  }
}

resource "openstack_compute_servergroup_v2" "masters" {
  name     = "${local.prefix}-masters"
  policies = [var.masters.policy]
}

resource "openstack_compute_instance_v2" "node" {
  for_each = local.nodes

  name              = "${local.prefix}-${each.key}"
  image_id          = var.image_id
  flavor_name       = each.value.flavor
  availability_zone = each.value.zone
  key_pair          = var.ssh.key_pair
  config_drive      = true
  user_data         = sensitive(each.value.user_data)
  metadata = {
    keelson-cluster = var.spec.name
    keelson-group   = each.value.group
  }

  network {
    port = openstack_networking_port_v2.node[each.key].id
  }

  dynamic "scheduler_hints" {
    for_each = each.value.role == "worker" ? [] : [openstack_compute_servergroup_v2.masters.id]
    content {
      group = scheduler_hints.value
    }
  }

  # On the way down, the masters let go of the volumes first.
  depends_on = [openstack_blockstorage_volume_v3.etcd]

  lifecycle {
    # Each of these would rebuild or restart all masters at once. `-replace` renews one server at a time.
    ignore_changes = [user_data, image_id, flavor_name, availability_zone, key_pair, scheduler_hints]

    precondition {
      condition     = try(var.spec.groups[each.value.group].role, null) == each.value.role
      error_message = "cluster.yaml has no group `${each.value.group}` with the role ${each.value.role}. Add it, or name another."
    }
    precondition {
      condition     = each.value.user_data != ""
      error_message = "There is no user-data for ${each.key}. Give what `keelson user-data` prints for it."
    }
  }
}

resource "openstack_networking_floatingip_v2" "master" {
  for_each = toset(var.floating_ip_pool == null || local.is_balanced ? [] : keys(local.masters))

  pool    = var.floating_ip_pool
  port_id = openstack_networking_port_v2.node[each.key].id
}
