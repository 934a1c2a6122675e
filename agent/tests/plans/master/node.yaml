group: masters
member: b
identity:
  name: master-1
  instanceId: 3f2c1a9e-7b64-4d0a-9c55-0123456789ab
  providerId: openstack:///3f2c1a9e-7b64-4d0a-9c55-0123456789ab
  zone: az-1
  addresses: [192.168.10.11]
  floating: [203.0.113.7]
  mtu: 1450
  tags: {}
