# `tofu test` plans the module against the provider's schema, with no cloud.
mock_provider "openstack" {
  mock_data "openstack_networking_subnet_v2" {
    defaults = { cidr = "192.168.10.0/24", ip_version = 4 }
  }
  mock_data "openstack_blockstorage_availability_zones_v3" {
    defaults = { names = ["az-2", "nova"] }
  }
  mock_data "openstack_networking_port_ids_v2" {
    defaults = { ids = [] }
  }
  mock_resource "openstack_networking_port_v2" {
    defaults = { all_fixed_ips = ["2001:db8::11", "192.168.10.11"] }
  }
}

variables {
  spec = {
    name      = "prod.k8s.local"
    cloud     = "openstack"
    api       = { loadBalancer = null }
    etcd      = { members = ["a", "b", "c"] }
    groups    = { masters = { role = "control-plane" }, workers = { role = "worker" } }
    network   = { cni = "vxlan" }
    openstack = { ignoreVolumeZones = false }
    ports     = { api = 443, gossip = 7470, join = 7471, vxlan = 8472 }
  }
  subnet_id         = "subnet"
  image_id          = "image"
  masters           = { flavor = "m", user_data = { a = "A", b = "B", c = "C" }, zones = { a = "az-1", b = "az-2" } }
  workers           = { workers = { count = 2, flavor = "w", user_data = "W" } }
  api_allowed_cidrs = ["198.51.100.0/24"]
  floating_ip_pool  = "public"
}

run "without_a_load_balancer" {
  command = plan

  assert {
    condition     = join(" ", values(openstack_compute_instance_v2.node)[*].name) == "prod-master-a prod-master-b prod-master-c prod-workers-1 prod-workers-2"
    error_message = "There is a master for each member, and the workers that were asked for."
  }
  assert {
    condition     = [openstack_compute_instance_v2.node["master-b"].availability_zone, openstack_blockstorage_volume_v3.etcd["b"].availability_zone] == ["az-2", "az-2"]
    error_message = "A volume is in its master's zone."
  }
  assert {
    condition     = openstack_compute_instance_v2.node["master-a"].availability_zone == "az-1" && openstack_blockstorage_volume_v3.etcd["a"].availability_zone != "az-1"
    error_message = "No volume asks for a zone that Cinder lacks."
  }
  assert {
    condition     = [for rule in openstack_networking_secgroup_rule_v2.from_outside : "${rule.remote_ip_prefix} ${rule.port_range_min}"] == ["198.51.100.0/24 3991", "198.51.100.0/24 443"]
    error_message = "Only the two APIs are open, and only to the operators."
  }
  assert {
    condition     = openstack_networking_secgroup_rule_v2.between_nodes["agent"].port_range_min == 3991 && local.between_nodes.agent.from == "nodes" && local.between_nodes.agent.to == "nodes"
    error_message = "Nodes reach the agent of every node."
  }
  assert {
    condition     = [for rule in openstack_networking_secgroup_rule_v2.node_ports : "${rule.protocol} ${rule.port_range_min}-${rule.port_range_max} ${rule.remote_ip_prefix}"] == ["tcp 30000-32767 192.168.10.0/24", "udp 30000-32767 192.168.10.0/24"]
    error_message = "NodePorts are open to the subnet."
  }
  assert {
    condition     = length(openstack_lb_loadbalancer_v2.api) == 0 && length(openstack_networking_floatingip_v2.master) == 3
    error_message = "Each master has a floating IP."
  }
}

run "with_a_load_balancer_and_another_cni" {
  command = plan

  variables {
    spec = {
      name      = "prod.k8s.local"
      cloud     = "openstack"
      api       = { loadBalancer = "192.168.10.5" }
      etcd      = { members = ["a", "b", "c"] }
      groups    = { masters = { role = "control-plane" }, workers = { role = "worker" } }
      network   = { cni = "external" }
      openstack = { ignoreVolumeZones = false }
      ports     = { api = 443, gossip = 7470, join = 7471, vxlan = 8472, agent = 4000 }
    }
    api_allowed_cidrs = ["198.51.100.0/24", "2001:db8::/32"]
  }

  assert {
    condition     = openstack_lb_loadbalancer_v2.api[0].vip_address == "192.168.10.5" && values(openstack_lb_member_v2.master)[*].protocol_port == [443, 443, 443]
    error_message = "The load balancer has the spec's address, and the masters behind it."
  }
  assert {
    condition     = join(" ", openstack_lb_listener_v2.api[0].allowed_cidrs) == "192.168.10.0/24 198.51.100.0/24"
    error_message = "The listener admits the nodes, and the operators of its own address family."
  }
  assert {
    condition     = openstack_lb_listener_v2.agent[0].protocol_port == 4000 && values(openstack_lb_member_v2.agent)[*].protocol_port == [4000, 4000, 4000]
    error_message = "The agent's API is balanced too, on the spec's port."
  }
  assert {
    condition     = join(" ", openstack_lb_listener_v2.agent[0].allowed_cidrs) == "192.168.10.0/24 198.51.100.0/24"
    error_message = "The agent's listener admits the same addresses."
  }
  assert {
    condition     = openstack_lb_monitor_v2.api[0].expected_codes == "200,401"
    error_message = "An API server that refuses anonymous requests stays in the pool."
  }
  assert {
    condition     = values(openstack_networking_secgroup_rule_v2.from_outside)[*].remote_ip_prefix == ["192.168.10.0/24", "192.168.10.0/24"]
    error_message = "From outside the subnet, the masters are reached only through the load balancer."
  }
  assert {
    condition     = length(openstack_networking_floatingip_v2.api) == 1 && length(openstack_networking_floatingip_v2.master) == 0
    error_message = "Only the load balancer has a floating IP."
  }
  assert {
    condition     = !contains(keys(openstack_networking_secgroup_rule_v2.between_nodes), "vxlan")
    error_message = "The port of the built-in pod network stays shut."
  }
}

run "with_the_load_balancer_of_ovn" {
  command = plan

  variables {
    spec = {
      name      = "prod.k8s.local"
      cloud     = "openstack"
      api       = { loadBalancer = "192.168.10.5" }
      etcd      = { members = ["a"] }
      groups    = { masters = { role = "control-plane" }, workers = { role = "worker" } }
      network   = { cni = "vxlan" }
      openstack = { ignoreVolumeZones = false }
      ports     = { api = 443, gossip = 7470, join = 7471, vxlan = 8472 }
    }
    load_balancer = { provider = "ovn" }
  }

  assert {
    condition     = [openstack_lb_loadbalancer_v2.api[0].loadbalancer_provider, openstack_lb_pool_v2.api[0].lb_method, openstack_lb_pool_v2.agent[0].lb_method, openstack_lb_monitor_v2.api[0].type] == ["ovn", "SOURCE_IP_PORT", "SOURCE_IP_PORT", "TCP"]
    error_message = "It asks only for what OVN has."
  }
  assert {
    condition     = openstack_lb_listener_v2.api[0].allowed_cidrs == null && openstack_lb_listener_v2.agent[0].allowed_cidrs == null
    error_message = "The listeners have no allowed ranges."
  }
  assert {
    condition     = toset(values(openstack_networking_secgroup_rule_v2.from_outside)[*].remote_ip_prefix) == toset(["192.168.10.0/24", "198.51.100.0/24"])
    error_message = "The security group does the choosing instead."
  }
}

run "workers_of_a_group_that_is_not_of_workers" {
  command = plan

  variables {
    workers = { masters = { count = 1, flavor = "w", user_data = "W" } }
  }

  expect_failures = [openstack_compute_instance_v2.node]
}

run "a_member_without_user_data" {
  command = plan

  variables {
    masters = { flavor = "m", user_data = { a = "A" } }
  }

  expect_failures = [openstack_compute_instance_v2.node]
}
