output "addresses" {
  description = "Each node's fixed address, by its name."
  value       = { for key, port in openstack_networking_port_v2.node : port.name => local.addresses[key] }
}

output "floating_ips" {
  description = "Where the API is reached from outside: the load balancer's, or the masters'."
  value       = [for ip in concat(openstack_networking_floatingip_v2.api, values(openstack_networking_floatingip_v2.master)) : ip.address]
}

output "security_group_ids" {
  description = "Of `nodes` and `masters`, for rules of your own, such as those for NodePorts or another CNI."
  value       = { for name, group in openstack_networking_secgroup_v2.group : name => group.id }
}
