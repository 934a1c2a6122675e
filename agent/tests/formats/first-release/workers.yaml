format: 1
cluster: test.k8s.local
clusterId: 1a319a68b80b9baae1ff079bf21d5aba
group: workers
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
  worker:
    cas:
    - |
      -----BEGIN CERTIFICATE-----
      MIIBaTCCARCgAwIBAgIQe6huWqPxglcMZHZA+KVoSDAKBggqhkjOPQQDAjAVMRMw
      EQYDVQQDDAprdWJlcm5ldGVzMB4XDTI2MTIyOTIzMTA1NFoXDTQ2MTIyNTAwMTA1
      NFowFTETMBEGA1UEAwwKa3ViZXJuZXRlczBZMBMGByqGSM49AgEGCCqGSM49AwEH
      A0IABEaDHl9c1w5EUC0j9zZNGvhJNkV0FFn2XcrG4aKkfXAIxNu+Yvw7c4W4B5dQ
      WoAN6B/mfQKMlgM3rr5AA3FMQr6jQjBAMA4GA1UdDwEB/wQEAwIChDAdBgNVHQ4E
      FgQUYKOK1WmYTPo6Bng+arLbF1F501gwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjO
      PQQDAgNHADBEAiAk1BJap+k8Z9qVoUftrh9y7SauKzEqZEqTFWNgtPKXGAIgeiu+
      N2UboL1unqhRRYbbIkVlpKFgAeIF7auHcTf9u4Y=
      -----END CERTIFICATE-----
    joinToken: 99a6418cdd164d50438a54a2aa47c65b85a22e926b93a8bb64b2bbf1ec495039
    seeds:
    - "127.0.0.1"
