apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
network: {pods: 10.32.0.0/25}
components: {kube-controller-manager: {flags: {node-cidr-mask-size: 28}}}
