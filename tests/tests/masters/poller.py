"""Fetches a URL five times a second until /run/writer.stop appears, and prints the time of each success."""

import contextlib
import os
import sys
import time
import urllib.request

while not os.path.exists("/run/writer.stop"):
    with contextlib.suppress(OSError), urllib.request.urlopen(sys.argv[1], timeout=1) as answer:
        os.write(1, f"0 {time.time()} {answer.read().decode().strip()}\n".encode())
    time.sleep(0.2)
