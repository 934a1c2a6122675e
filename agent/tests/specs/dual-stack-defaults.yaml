apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
network: {pods: "fd00:1::/56,10.32.0.0/16"}
