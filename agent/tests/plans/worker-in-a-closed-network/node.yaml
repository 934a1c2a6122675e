group: workers
logins:
  proxy: {username: me, password: "a$b; #%\\`\"'"}
  registries:
    docker.io: {username: me, password: "a$b; #%\\`\"'"}
identity:
  name: worker-1
  instanceId: 0123456789abcdef
  addresses: [192.168.10.21, "fd00:10::21"]
  floating: []
  mtu: 1500
  tags: {}
