apiVersion: keelson/v2
cloud:
groups: {workers: {role: worker}}
assets:
