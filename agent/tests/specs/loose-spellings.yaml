apiVersion: Keelson/V1
name: demo
cloud: OpenStack
kubernetes:
  version: v1.34.3
network: {nodes: 192.168.10.7/24, cni: External}
api: {names: "API.Example.com., 2001:DB8::0:1"}
openstack: {ignoreVolumeZones: Yes, network: 100}
etcd: {members: 1}
gossip:
ports: {join: "8471"}
groups:
  masters:
    role: ControlPlane
    taints: []
    labels:
      version: 1.10
      spot: true
      node-role.kubernetes.io/ingress:
  workers: {role: Worker, taints: spot:prefernoschedule}
images: {urls: HTTPS://A.example/pause.tar, sha256: "SHA256:91AB000000000000000000000000000000000000000000000000000000005F2C"}
components:
  kubelet:
    flags: {--v: 2, ratio: 0.50, rotate-certificates: null, note: "100% $HOME 'x'"}
    config: {a: 0x10, b: 1.5, c: "60", d: TRUE, e: ~, f: 10s, g: !!str 5, h: [-1, "no"], i: nan, j: 0o644}
files:
  - {path: //etc//a, content: 12, mode: 0600, groups: workers}
  - {path: /etc/b, content: "", mode: 755}
  - {path: /etc/c, content: x, mode: 0o4755}
host: {installDir: /opt/keelson/, swap: Off}
proxy: {noProxy: "*.Corp.example, 10.1.2.3/8,localhost"}
registries: {Registry.Example:5000: , "[fd00::1]": {mirrors: http://10.0.0.1:5000/v2/hub}}
