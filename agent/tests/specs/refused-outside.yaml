apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
proxy:
  url: http://me:hunter2@proxy.example:3128
  noProxy: ["a.example b.example", "http://me:hunter2@a.example"]
registries:
  ../../etc: {}
  docker.io:
    mirrors: [mirror.example, "https://me:hunter2#x@mirror.example", "https://me:12/hunter2@mirror.example"]
  Docker.io: {}
trust:
  certificates:
    - missing.pem
    - minimal.yaml
    - "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"
    - "-----BEGIN EC PRIVATE KEY-----\nhunter2"
