apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
network:
  pods: [10.244.0.1/16, 10.244.0.0/25]
  services: 10.96.0.0/30
  nodes: 192.0.2.0/24, 198.51.100.0/24
