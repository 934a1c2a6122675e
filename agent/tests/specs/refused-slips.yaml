apiVersion: keelson/v1
name: Prod.k8s.local
cloud: openstak
kubernetes: {verison: 1.34.3}
netwrok: {}
api: {load_balancer: 192.0.2.1, colour: red}
etcd: [a, b]
groups:
  masters: {role: master}
  Web_Servers: {role: wroker, label: {}}
  masters: {role: worker}
gossip: {seeds: {first: 192.0.2.1}}
name: again
host: {swap: [off]}
openstack: {ignoreVolumeZones: perhaps}
