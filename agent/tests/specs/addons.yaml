apiVersion: keelson/v1
name: prod.k8s.local
kubernetes: {version: 1.34.3}
groups: {masters: {role: control-plane}}
dns: {image: registry.example/coredns:v1.12.1, replicas: 3}
ports: {vxlan: 4789}
openstack:
  podsReachMetadata: true
  cloudController: yes
  cinderCsi: {image: registry.example/cinder-csi-plugin:v1.34.1}
  cloudConf:
    LoadBalancer: {Enabled: true}
    Networking: {internal-network-name: [a, "b; c"]}
addons:
  - name: metrics-server
    urls: https://a.example/metrics-server.yaml
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
