apiVersion: keelson/v1
name: prod.k8s.local
cloud: openstack
kubernetes: {version: 1.34.3}
api: {names: [api.example.com], loadBalancer: 192.168.10.5}
openstack: {cloudController: true, metadata: "http://[fd00::1]:8775"}
etcd: {members: [a, b, c]}
groups:
  masters:
    role: control-plane
    components: {kube-apiserver: {flags: {v: "4", profiling: null}}}
components:
  kube-apiserver: {flags: {v: "2", oidc-username-prefix: "100% $USER \"quoted\": "}}
