apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
  web: &web
    role: worker
    labels: &labels {tier: web, zone: a}
  batch:
    labels: {<<: [{tier: batch}, *labels], zone: b}
    <<: *web
