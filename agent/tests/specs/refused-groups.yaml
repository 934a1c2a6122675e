apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
cloud: none
etcd: {members: [a, a, B], device: /dev/vdb}
groups:
  masters:
    role: control-plane
    labels: {"a b": x, tier: "web,admin=true", list: [x]}
    taints:
      - dedicated=db
      - a=b:NoShedule
      - {value: x}
      - a:NoExecute
      - a=c:NoExecute
    volumes:
      - {name: data, path: /data, device: /dev/vdb}
      - {name: data, path: /data/inner}
      - {name: var, path: /var, device: vdc}
      - {name: usr, path: /usr/local, device: /home/disk}
      - {name: odd, path: /mnt/%h, device: /dev/vdd}
files:
  - {path: /data, content: x}
