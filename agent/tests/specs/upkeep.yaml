apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
certificates: {lifetime: 90D}
drift: {action: Mend, interval: "1h 30m"}
