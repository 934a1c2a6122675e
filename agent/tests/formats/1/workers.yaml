format: 1
cluster: test.k8s.local
clusterId: de167cebf61517bd1d85bc857c2134ef
group: workers
state: file:///state
signers:
- WC4tbON2ndmVXm7t4x6M4bLGXKONmSMkQOHI7G0BgnE=
- Lw19nUQ/hwPgZTjlca2G+iZvilg10A3Qk3Yuiy6CZbs=
installDir: /opt/keelson
gossipPort: 7470
joinPort: 7471
network: {}
privilege:
  worker:
    cas:
    - |
      -----BEGIN CERTIFICATE-----
      MIIBazCCARCgAwIBAgIQVC9NfTAJ8fitVfCwz3yh2TAKBggqhkjOPQQDAjAVMRMw
      EQYDVQQDDAprdWJlcm5ldGVzMB4XDTI2MTIyNTEwNDkxOFoXDTQ2MTIyMDExNDkx
      OFowFTETMBEGA1UEAwwKa3ViZXJuZXRlczBZMBMGByqGSM49AgEGCCqGSM49AwEH
      A0IABIZxB6S42rmW6+pteCgTp6ye4RTJmIGUutWmMPP5M/wFe7WKdw9a+RSlYhMg
      eypwSwxlpZVSa+S3F8t3f7RvTGujQjBAMA4GA1UdDwEB/wQEAwIChDAdBgNVHQ4E
      FgQUOn6q0dErNR77xxRg/sbf3pz+wjQwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjO
      PQQDAgNJADBGAiEAnTn0xyFKncW0gB6uVt/Tvx++VAExeQeHKoIhMsc0c7oCIQCo
      HJhr1mEVnsyN5U8F01FBTr2hTiOFz2wSU+1DZAWPeg==
      -----END CERTIFICATE-----
    joinToken: 229672944775171846e9f75f5c938a14064a97c18bad141137cc1f41d30083d6
    seeds: []
