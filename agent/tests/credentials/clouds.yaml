clouds:
  prod:
    auth:
      auth_url: https://keystone.test:5000/v3/  # Keystone
      username: ada
      project_id: 0123
      user_domain_name: 'people'
    regions: [east, {name: west}]
    identity_api_version: 3
    metrics: {statsd: {port: 8125}}
