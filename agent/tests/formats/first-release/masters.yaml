format: 1
cluster: test.k8s.local
clusterId: 1a319a68b80b9baae1ff079bf21d5aba
group: masters
state: file:///state
signers:
- B+Uhjhc3QwqbCuv1pxOb+JHWQ+yNGvQLQa9+bx1PUrY=
- gUk/gSIrR2Js5wHuTa6JmcQ5NRArYLhAKuY2YKc99f0=
installDir: /var/opt/keelson
gossipPort: 7480
joinPort: 7481
network:
  proxy: http://me:proxy%2Dpassword@127.0.0.1:1
  noProxy:
  - .corp.example
  - 10.0.0.0/8
  certificates:
  - |
    -----BEGIN CERTIFICATE-----
    MIIBizCCATGgAwIBAgIUVmvf+4bt6Qw4Xy/Up6J676t9uxYwCgYIKoZIzj0EAwIw
    GjEYMBYGA1UEAwwPRXhhbXBsZSBDb3JwIENBMCAXDTI2MTIyNTEwMzE1NFoYDzIx
    MjYxMjAxMTAzMTU0WjAaMRgwFgYDVQQDDA9FeGFtcGxlIENvcnAgQ0EwWTATBgcq
    hkjOPQIBBggqhkjOPQMBBwNCAAQGqAJXAGZqqWvZT1Hdk/xqitYjOp9mw0mQMnNd
    410A5/Hg5GCQdAIprmk/oXIyGKT6MB92F97wpCT2/6ACOvW0o1MwUTAdBgNVHQ4E
    FgQUI4ehlJo2z4KWBmb5GahZEye1DOgwHwYDVR0jBBgwFoAUI4ehlJo2z4KWBmb5
    GahZEye1DOgwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNIADBFAiAwNpIT
    v7oWf3M1Cs1lbFKNHJrKRO+tUhsVn/mcJYNchAIhAPRYbBX4LTYYDkVi4UwxdPsG
    nND3QgkZSIexh4aQYXs4
    -----END CERTIFICATE-----
privilege:
  control-plane:
    sealingKeys:
    - AGE-SECRET-KEY-1AS9VPWC47J3DHTA6MZS58FS9DZMZ25G5Y27JFDKYTJGFTYC5SXXQARNG5R
    openstack:
      authUrl: http://127.0.0.1:1/v3
      applicationCredential:
        id: "0123"
        secret: cloud-secret
      region: RegionOne
      interface: public
