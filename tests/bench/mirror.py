"""A web server that costs the benchmarks next to nothing, resumes downloads, and can drop its connections."""

import fcntl
import socket
import struct
import termios
import threading
import time
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@dataclass
class Transfer:
    path: str
    length: int
    began: float
    ended: float


class Mirror(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder: Path) -> None:
        super().__init__(("", 0), partial(Handler, directory=str(folder)))
        self.transfers: list[Transfer] = []
        # Each connection is dropped once so many bytes of a file have arrived through it.
        self.drops_after: int | None = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url(self, address: str) -> str:
        return f"http://{address}:{self.server_port}"


class Handler(SimpleHTTPRequestHandler):
    server: Mirror
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, began = Path(self.translate_path(self.path)), time.monotonic()
        if not path.is_file():
            return super().do_GET()
        size = path.stat().st_size
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(size - offset))
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{size - 1}/{size}")
        self.end_headers()
        with path.open("rb") as file:
            sent = self.connection.sendfile(file, offset, self.server.drops_after)
        if offset + sent < size:
            self.drop()
        self.server.transfers.append(Transfer(self.path, sent, began, time.monotonic()))

    def drop(self) -> None:
        """Once the client has acknowledged all that was sent; by turns with a reset and with an orderly end."""
        while struct.unpack("i", fcntl.ioctl(self.connection, termios.TIOCOUTQ, bytes(4)))[0]:
            time.sleep(0.005)
        if len(self.server.transfers) % 2:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        self.close_connection = True

    def log_message(self, format: str, *args: object) -> None:
        pass
