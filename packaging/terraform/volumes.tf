# Nothing attaches them here: a master claims its volume itself.
resource "openstack_blockstorage_volume_v3" "etcd" {
  for_each = toset(var.spec.etcd.members)

  name                 = "${local.prefix}-etcd-${each.key}"
  size                 = var.etcd_volume.size
  volume_type          = var.etcd_volume.type
  availability_zone    = var.spec.openstack.ignoreVolumeZones ? null : lookup(var.masters.zones, each.key, null)
  enable_online_resize = true
  metadata = {
    keelson-cluster     = var.spec.name
    keelson-etcd-member = each.key
  }

  lifecycle {
    # They are the cluster.
    prevent_destroy = true
    # Cinder adds these to a volume that is attached.
    ignore_changes = [metadata["attached_mode"], metadata["readonly"]]
  }
}
