# Whoever has this file owns the cluster. Back it up, and keep it out of git.
format: 1
cluster: test.k8s.local
id: 1a319a68b80b9baae1ff079bf21d5aba
signers:
- public: B+Uhjhc3QwqbCuv1pxOb+JHWQ+yNGvQLQa9+bx1PUrY=
  private: GJGDaJa7b4DbE2uiLHWpdDPBzAFpmhHxH6CtABS9nk8=
- public: gUk/gSIrR2Js5wHuTa6JmcQ5NRArYLhAKuY2YKc99f0=
sealingKeys:
- AGE-SECRET-KEY-1AS9VPWC47J3DHTA6MZS58FS9DZMZ25G5Y27JFDKYTJGFTYC5SXXQARNG5R
recoveryRecipients:
- age1n6vd2yf58ckx6wdysjp0r2h7mh7fy2cenrm5s0q9qyz3vfd25uxsp5d8s3
controlPlane:
  cas:
    cluster:
    - certificate: |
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
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgrOfBR2zLDOrV7h7h
        lUoqc4wg45u2Dsw5L55zpQL81I6hRANCAARGgx5fXNcORFAtI/c2TRr4STZFdBRZ
        9l3KxuGipH1wCMTbvmL8O3OFuAeXUFqADegf5n0CjJYDN66+QANxTEK+
        -----END PRIVATE KEY-----
    etcd:
    - certificate: |
        -----BEGIN CERTIFICATE-----
        MIIBZDCCAQqgAwIBAgIQG3e1DVxCpC+nLd4zfTPwsTAKBggqhkjOPQQDAjASMRAw
        DgYDVQQDDAdldGNkLWNhMB4XDTI2MTIyOTIzMTA1NFoXDTQ2MTIyNTAwMTA1NFow
        EjEQMA4GA1UEAwwHZXRjZC1jYTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABLAR
        neQjdHQFD6/QasAtuUPtDc73wdDsQ+kqEPrEPRMH7Ek8fSoBAPt8Xu3Tym0pbdro
        M/N/sAUk4Tzz3ynUr4ejQjBAMA4GA1UdDwEB/wQEAwIChDAdBgNVHQ4EFgQUmYiC
        7Z8EQWZYWWL6TNs5OZZgUawwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNI
        ADBFAiB55dMwgxUJOr0MMAtnoOmVMu2MNOUjXRhVPaukP6H+dAIhAOeMZiY26lpS
        I+Br0f15vsuQFWNyLeGicuBWOOHB+JBb
        -----END CERTIFICATE-----
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg10tDO5opHZM7awqy
        hFfSe82gunMzv5oqKtc/hhosu2ehRANCAASwEZ3kI3R0BQ+v0GrALblD7Q3O98HQ
        7EPpKhD6xD0TB+xJPH0qAQD7fF7t08ptKW3a6DPzf7AFJOE8898p1K+H
        -----END PRIVATE KEY-----
    frontProxy:
    - certificate: |
        -----BEGIN CERTIFICATE-----
        MIIBcjCCARmgAwIBAgIRAKPlIaJ1BQ72pGOs01FSfsAwCgYIKoZIzj0EAwIwGTEX
        MBUGA1UEAwwOZnJvbnQtcHJveHktY2EwHhcNMjYxMjI5MjMxMDU0WhcNNDYxMjI1
        MDAxMDU0WjAZMRcwFQYDVQQDDA5mcm9udC1wcm94eS1jYTBZMBMGByqGSM49AgEG
        CCqGSM49AwEHA0IABFaVNHqGacgok8OSh7rWcCi7FfT4HEmnEC/KaRnpY1rDPEIO
        moM4I8a/TA8/wNmhjks8TZDHqHp0Q/JLNIxAM4WjQjBAMA4GA1UdDwEB/wQEAwIC
        hDAdBgNVHQ4EFgQUavtfxmAuPyhXFa0s3O9qFWiEigswDwYDVR0TAQH/BAUwAwEB
        /zAKBggqhkjOPQQDAgNHADBEAh8ZFcVRTiVZEOiKEa5A16Koox6yDCz+QdtN7tIA
        Udb+AiEA0IKmVN6X/adnibkYKbApMZoYKmvSzsv4hHbqv2Puurc=
        -----END CERTIFICATE-----
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgS8PuleQZzUjvM4V4
        ULdU3lZ/MzKCUZ9T6pbrz8VZykKhRANCAARWlTR6hmnIKJPDkoe61nAouxX0+BxJ
        pxAvymkZ6WNawzxCDpqDOCPGv0wPP8DZoY5LPE2Qx6h6dEPySzSMQDOF
        -----END PRIVATE KEY-----
  serviceAccountKeys:
  - |
    -----BEGIN PRIVATE KEY-----
    MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgQrwcA+f8aochFZmB
    QWh8ehexw9Nb+0uz457a4Pfy7hahRANCAATUsSMBdfY6HyDAjiyGVeEnBFuAuI4K
    umGAwLj1epRZw83cKFs3kAlJoQgYRjq6K9812KbdJ2f1jchroULrXbbd
    -----END PRIVATE KEY-----
  encryptionKeys:
  - JcVh/tjAOAeLQ09x4jlsP5oPReG3q9T9ZJGpW23lPaU=
  joinSeeds:
  - x3tK8x+GlA5+Xko3HLVEbQmAgdFoZJSHtrV6K9MtjO0=
  gossipKeys:
  - 161blOkP8EPQzC5nKcM6vFtV7D9xFhlfa26HGDOMzBk=
  gossipAuthorities:
  - F3GQrWZaOCDGjbaiJPJ9aPIfFkKTfH5opOU//dDcO70=
proxy:
  username: me
  password: proxy-password
registries:
  registry.example:
    username: me
    password: registry-password
lineage:
  generation: 3
  retired:
  - 1a764f9328b6eb75be4af309cd49e981c82ca711c8497d44736d13c5ff2f536e
