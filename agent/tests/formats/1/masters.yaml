format: 1
cluster: test.k8s.local
clusterId: de167cebf61517bd1d85bc857c2134ef
group: masters
state: file:///state
signers:
- WC4tbON2ndmVXm7t4x6M4bLGXKONmSMkQOHI7G0BgnE=
- Lw19nUQ/hwPgZTjlca2G+iZvilg10A3Qk3Yuiy6CZbs=
installDir: /opt/keelson
gossipPort: 7470
joinPort: 7471
network: {}
privilege:
  control-plane:
    sealingKeys:
    - AGE-SECRET-KEY-1NNKF8HN4MF2RWYDY64VTNUQFYMX764SF6N6948VXELETSTT9SAWQ05R0V2
