"""An HTTP client that is light enough to share two cores with the server that it loads."""

import asyncio
import json
import re
import time

import uvloop


def request(path, body):
    content = json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    return head.encode() + b"\r\n\r\n" + content


def load(port, requests, connections, seconds, check, pause=0):
    """Send `requests`, (tag, bytes) pairs, until they or the time run out; return how many a second were answered.

    `check` is given each answer's tag, status and body. Each connection rests for `pause` seconds between requests.
    """

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        answered = 0
        for tag, message in requests:
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            check(tag, int(head[9:12]), await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
            answered += 1
            if time.perf_counter() > started + seconds:
                break
            if pause:
                await asyncio.sleep(pause)
        writer.close()
        return answered

    async def run():
        return sum(await asyncio.gather(*(connection() for _ in range(connections))))

    started = time.perf_counter()
    return uvloop.run(run()) / (time.perf_counter() - started)
