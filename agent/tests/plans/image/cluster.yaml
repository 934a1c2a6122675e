apiVersion: keelson/v1
name: prod.k8s.local
cloud: openstack
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
  workers: {role: worker}
images:
  - {urls: ["https://mirror.example/pause.tar"], sha256: "1111111111111111111111111111111111111111111111111111111111111111"}
