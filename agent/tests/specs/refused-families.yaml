apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
network:
  pods: [10.244.0.0/16, "fd00:1::/56"]
  services: ["fd00:2::/112", 10.96.0.0/12]
  nodes: 10.0.0.0/9
