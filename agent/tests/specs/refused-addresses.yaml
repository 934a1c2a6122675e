apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
network:
  services: 10.244.8.0/24
  nodes: [10.0.0.0/8, 192.168.010.0/24]
api:
  names: [https://api.example.com, 10.0.0.256, "a.example\n192.0.2.9 other"]
  loadBalancer: lb.example.com
gossip:
  seeds: [192.0.2.1:7470, 0.0.0.0, 10.244.0.9]
ports:
  api: 70000
  gossip: 7471
  metrics: 2379
