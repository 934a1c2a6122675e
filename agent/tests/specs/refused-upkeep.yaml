apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
certificates: {lifetime: 6M}
drift: {action: fix, interval: 1s, intervall: 90}
