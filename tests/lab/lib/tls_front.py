"""Ends TLS in front of plain TCP servers.

Usage: tls_front.py CERTIFICATE KEY FRONT_ADDRESS BACK_ADDRESS FRONT_PORT:BACK_PORT...
"""

import asyncio
import contextlib
import functools
import ssl
import sys


async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(sink):
        while data := await source.read(1 << 18):
            sink.write(data)
            await sink.drain()


async def relay(address: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        back_reader, back_writer = await asyncio.open_connection(address, port)
        await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))


async def main(certificate: str, key: str, front: str, back: str, *ports: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    for pair in ports:
        front_port, back_port = map(int, pair.split(":"))
        await asyncio.start_server(functools.partial(relay, back, back_port), front, front_port, ssl=context)
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
