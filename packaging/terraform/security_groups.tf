# Every node is in `nodes`, and masters are in `masters` too. Neutron's own rules let everything out.
resource "openstack_networking_secgroup_v2" "group" {
  for_each = toset(["nodes", "masters"])

  name        = "${local.prefix}-${each.key}"
  description = "The ${each.key} of ${var.spec.name}"
}

locals {
  ports = var.spec.ports

  between_nodes = merge(
    {
      gossip-udp = { to = "nodes", from = "nodes", protocol = "udp", ports = [local.ports.gossip] }
      gossip-tcp = { to = "nodes", from = "nodes", protocol = "tcp", ports = [local.ports.gossip] }
      kubelet    = { to = "nodes", from = "nodes", protocol = "tcp", ports = [10250] }
      agent      = { to = "nodes", from = "nodes", protocol = "tcp", ports = [local.ports.agent] }
      api        = { to = "masters", from = "nodes", protocol = "tcp", ports = [local.ports.api] }
      join       = { to = "masters", from = "nodes", protocol = "tcp", ports = [local.ports.join] }
      etcd       = { to = "masters", from = "masters", protocol = "tcp", ports = [2379, 2380] }
    },
    var.spec.network.cni != "vxlan" ? {} : {
      vxlan = { to = "nodes", from = "nodes", protocol = "udp", ports = [local.ports.vxlan] }
    },
  )

  # By name, since the subnet's range may not be known before the apply.
  subnet = { "the subnet" = data.openstack_networking_subnet_v2.nodes.cidr }
  # A load balancer calls or checks from addresses of its own in the subnet. An amphora's listener does the choosing.
  is_called_directly = !local.is_balanced || local.is_ovn || local.has_api_ip
  api_callers = merge(
    { for name, cidr in local.subnet : name => cidr if local.is_balanced },
    { for cidr in distinct(var.api_allowed_cidrs) : cidr => cidr if local.is_called_directly },
  )
  node_port_callers = var.node_ports.allowed_cidrs == null ? local.subnet : { for cidr in distinct(var.node_ports.allowed_cidrs) : cidr => cidr }

  from_outside = merge(
    { for name, cidr in local.api_callers : "api from ${name}" => { to = "masters", cidr = cidr, port = local.ports.api } },
    { for name, cidr in local.api_callers : "agent from ${name}" => { to = "masters", cidr = cidr, port = local.ports.agent } },
    { for cidr in distinct(var.ssh.allowed_cidrs) : "ssh from ${cidr}" => { to = "nodes", cidr = cidr, port = 22 } },
  )
  node_ports = merge([for protocol in ["tcp", "udp"] : {
    for name, cidr in local.node_port_callers : "${protocol} NodePorts from ${name}" => { protocol = protocol, cidr = cidr }
  }]...)
}

resource "openstack_networking_secgroup_rule_v2" "between_nodes" {
  for_each = local.between_nodes

  description       = each.key
  security_group_id = openstack_networking_secgroup_v2.group[each.value.to].id
  remote_group_id   = openstack_networking_secgroup_v2.group[each.value.from].id
  direction         = "ingress"
  ethertype         = "IPv${data.openstack_networking_subnet_v2.nodes.ip_version}"
  protocol          = each.value.protocol
  port_range_min    = min(each.value.ports...)
  port_range_max    = max(each.value.ports...)

  lifecycle {
    # The subnet never changes, but a plan cannot read it while the module's `depends_on` has changes.
    # The rules would be replaced then, and etcd cut off meanwhile.
    ignore_changes = [ethertype]
  }
}

resource "openstack_networking_secgroup_rule_v2" "from_outside" {
  for_each = local.from_outside

  description       = each.key
  security_group_id = openstack_networking_secgroup_v2.group[each.value.to].id
  remote_ip_prefix  = each.value.cidr
  direction         = "ingress"
  ethertype         = can(cidrnetmask(each.value.cidr)) ? "IPv4" : "IPv6"
  protocol          = "tcp"
  port_range_min    = each.value.port
  port_range_max    = each.value.port

  lifecycle {
    ignore_changes = [ethertype, remote_ip_prefix]

    precondition {
      condition     = length(distinct(values(local.api_callers))) == length(local.api_callers)
      error_message = "The load balancer's subnet is admitted already, and Neutron refuses a rule twice. Take it out of `api_allowed_cidrs`."
    }
  }
}

resource "openstack_networking_secgroup_rule_v2" "node_ports" {
  for_each = local.node_ports

  description       = each.key
  security_group_id = openstack_networking_secgroup_v2.group["nodes"].id
  remote_ip_prefix  = each.value.cidr
  direction         = "ingress"
  ethertype         = can(cidrnetmask(each.value.cidr)) ? "IPv4" : "IPv6"
  protocol          = each.value.protocol
  port_range_min    = var.node_ports.first
  port_range_max    = var.node_ports.last

  lifecycle {
    ignore_changes = [ethertype, remote_ip_prefix]
  }
}
