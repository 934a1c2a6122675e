apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
updates: {start: Manual, workers: "3", drain: ALWAYS, timeout: 10m}
backups: {enabled: yes, interval: 6H, keep: 8, keepDays: 0, store: "S3://backups/demo/"}
