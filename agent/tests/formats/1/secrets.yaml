# Throwaway keys, of a cluster that never existed.
format: 1
cluster: test.k8s.local
id: de167cebf61517bd1d85bc857c2134ef
signers:
- public: WC4tbON2ndmVXm7t4x6M4bLGXKONmSMkQOHI7G0BgnE=
  private: lnd9pwzZ9Ts6O+rfrzVqIOV3ToflbDpYRmOcfjI3IYQ=
- public: Lw19nUQ/hwPgZTjlca2G+iZvilg10A3Qk3Yuiy6CZbs=
sealingKeys:
- AGE-SECRET-KEY-1NNKF8HN4MF2RWYDY64VTNUQFYMX764SF6N6948VXELETSTT9SAWQ05R0V2
recoveryRecipients:
- age1gtkj44ratk53n0afdyqkczyv5zmjhdaz2gq5y4nr0x90mdxut43sf54r6q
controlPlane:
  cas:
    cluster:
    - certificate: |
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
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgAiricrmzbRNH/tUw
        wfQ8rZnXOUZZMXPB/Py6bGyKrV6hRANCAASGcQekuNq5luvqbXgoE6esnuEUyZiB
        lLrVpjDz+TP8BXu1incPWvkUpWITIHsqcEsMZaWVUmvktxfLd3+0b0xr
        -----END PRIVATE KEY-----
    etcd:
    - certificate: |
        -----BEGIN CERTIFICATE-----
        MIIBYzCCAQqgAwIBAgIQONqbw8+XIp6PzVK3TCWqLTAKBggqhkjOPQQDAjASMRAw
        DgYDVQQDDAdldGNkLWNhMB4XDTI2MTIyNTEwNDkxOFoXDTQ2MTIyMDExNDkxOFow
        EjEQMA4GA1UEAwwHZXRjZC1jYTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABONh
        vnHtq1n0GuCVyhLtB95q6vN8acyqp015B7EbYUU1q3Oe6L2RUuE2Oe8xjhGuRqHn
        Y32GOHQpETVPZOC0Mv2jQjBAMA4GA1UdDwEB/wQEAwIChDAdBgNVHQ4EFgQUlz5v
        iV5P9vyH9HnDPkITh8prDuYwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNH
        ADBEAiAyBgxVHgOf/MDAsRtwTWJyKCIM9r4+k4KUz/1xL9/YyQIgUalwDKnTIgZr
        +HEbeIGM5Vk24BKBBkdCliWG8fykpis=
        -----END CERTIFICATE-----
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgS9oevPRHoaeKHxqE
        EoF0n/z3ZITMR1U5JFFJ8HXQkWehRANCAATjYb5x7atZ9BrglcoS7QfeaurzfGnM
        qqdNeQexG2FFNatznui9kVLhNjnvMY4Rrkah52N9hjh0KRE1T2TgtDL9
        -----END PRIVATE KEY-----
    frontProxy:
    - certificate: |
        -----BEGIN CERTIFICATE-----
        MIIBczCCARigAwIBAgIQOKo8kheODwH9tbwhEsHwJTAKBggqhkjOPQQDAjAZMRcw
        FQYDVQQDDA5mcm9udC1wcm94eS1jYTAeFw0yNjEyMjUxMDQ5MThaFw00NjEyMjAx
        MTQ5MThaMBkxFzAVBgNVBAMMDmZyb250LXByb3h5LWNhMFkwEwYHKoZIzj0CAQYI
        KoZIzj0DAQcDQgAEEDmsKZVWrLjvs2mcN3CDO9eTLsDgL5eDzkWVatDVcEurA/Yl
        F0PlGKoz2+1025wGdxcXrx1PWI8JGpLSHk+MNqNCMEAwDgYDVR0PAQH/BAQDAgKE
        MB0GA1UdDgQWBBRgwJLqSeQ8kgVGgJE8lSsFgCqCnTAPBgNVHRMBAf8EBTADAQH/
        MAoGCCqGSM49BAMCA0kAMEYCIQDSq84kbT9x6ikS9NQQ/Hms7yVWlsgJUEOvhGjO
        9dLd+QIhAMm8GTff+ERweZ6et3nQkRnD5AMh9vjwJ4qlxrSLox8J
        -----END CERTIFICATE-----
      key: |
        -----BEGIN PRIVATE KEY-----
        MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgUlufYmsECgG7NKA1
        sMmudjekWcWddJ6skLqfL7xW8gGhRANCAAQQOawplVasuO+zaZw3cIM715MuwOAv
        l4PORZVq0NVwS6sD9iUXQ+UYqjPb7XTbnAZ3FxevHU9YjwkaktIeT4w2
        -----END PRIVATE KEY-----
  serviceAccountKeys:
  - |
    -----BEGIN PRIVATE KEY-----
    MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgWjQgy/KqQfR/ypvk
    SlZbbTcyrLl540Di4aO3XTPYh0ChRANCAASuF4yZFg0nA0v30sNBLE4JcZ3kGFTt
    WX+vOAjt0vXXykmPFdYsFhxHJ9lcxvEJZlHjO8jcRQEBjCpr9yIgsfAL
    -----END PRIVATE KEY-----
  encryptionKeys:
  - bdssZVDyrPonM+xaE2gSBa/T69ivmDUUjTxGPgAdOpA=
  joinSeeds:
  - to8PHqYv7XUKIWZfp6oc/IWQO9Tf+hTEK/iy5p/4CP4=
  gossipKeys:
  - diaqTKeIp/PsyRd5ZVqlqGvTsZueGHtuVJsYy1z0Pvo=
  gossipAuthorities:
  - sKbqeCNR3FTs7bzibWMWTWpJF+EINnBbnZ1evt4PFmQ=
