"""Writes ConfigMaps through the loopback proxy until /run/writer.stop appears.

Takes a prefix for their names and a number of clients. Prints a line for each acknowledged write:
the client, the time and the object's name.
"""

import http.client
import itertools
import json
import os
import ssl
import sys
import threading
import time

# A write that etcd forwarded to a leader that has just died gets no answer for 7 s, so a client needs a limit.
TIMEOUT = 2.0


def write(client: int, prefix: str, context: ssl.SSLContext) -> None:
    connection = http.client.HTTPSConnection("127.0.0.1", 7472, context=context, timeout=TIMEOUT)
    for count in itertools.count():
        if os.path.exists("/run/writer.stop"):
            return
        name = f"{prefix}-{client}-{count}"
        try:
            body = json.dumps({"metadata": {"name": name}})
            connection.request(
                "POST", "/api/v1/namespaces/default/configmaps", body, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            response.read()
            if response.status == 201:
                os.write(1, f"{client} {time.time()} {name}\n".encode())
        except (OSError, http.client.HTTPException):
            connection.close()
        time.sleep(0.2)


def main() -> None:
    context = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
    context.load_cert_chain("/run/writer.pem")
    for client in range(int(sys.argv[2])):
        threading.Thread(target=write, args=(client, sys.argv[1], context)).start()


main()
