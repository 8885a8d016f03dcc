"""A delay proxy: many forwarded ports that share one link of 40 ms round trip and 100 Mbit/s.

Run as a process of its own. It reads the ports to reach as arguments, prints the ports that lead to
them, and answers each line on stdin with the bytes that have crossed in both directions.
"""

import asyncio
import contextlib
import functools
import socket
import sys
import time

ROUND_TRIP = 0.040
BYTES_PER_SECOND = 100e6 / 8
_QUEUE_SECONDS = 0.1  # as deep as a router's buffer


class Direction:
    def __init__(self):
        self.bytes = 0
        self._free_at = 0.0

    async def carry(self, reader, writer):
        in_flight = asyncio.Queue()
        delivery = asyncio.create_task(self._deliver(in_flight, writer))
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                self.bytes += len(data)
                now = time.monotonic()
                self._free_at = max(now, self._free_at) + len(data) / BYTES_PER_SECOND
                in_flight.put_nowait((self._free_at + ROUND_TRIP / 2, data))
                await asyncio.sleep(self._free_at - now - _QUEUE_SECONDS)
        in_flight.put_nowait((time.monotonic() + ROUND_TRIP / 2, b""))
        await delivery

    @staticmethod
    async def _deliver(in_flight, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                due, data = await in_flight.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    return
                writer.write(data)
                await writer.drain()


async def main(ports):
    up, down = Direction(), Direction()

    async def join(port, reader, writer):
        await asyncio.sleep(ROUND_TRIP)  # TCP's handshake
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(up.carry(reader, far_writer), down.carry(far_reader, writer))

    servers = [
        await asyncio.start_server(
            functools.partial(join, port), "127.0.0.1", family=socket.AF_INET
        )
        for port in ports
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(up.bytes + down.bytes, flush=True)


if __name__ == "__main__":
    asyncio.run(main([int(port) for port in sys.argv[1:]]))
