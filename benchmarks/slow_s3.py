"""Just enough of S3 to serve a folder as a bucket, after a delay: python slow_s3.py FOLDER SECONDS.

It shares the cores with what is measured, so it answers from memory and costs next to nothing.
"""

import asyncio
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import uvloop

STAMP = "Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nETag: 0"
ENTRY = (
    "<Contents><Key>{}</Key><Size>{}</Size>"
    "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
)


def listing(query: dict[str, list[str]]) -> bytes:
    prefix, entries = query.get("prefix", [""])[0], {}
    for key in (key for key in OBJECTS if key.startswith(prefix)):
        name, slash, _ = key.removeprefix(prefix).partition("/")
        folder = f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
        entries[
            folder if slash and "delimiter" in query else ENTRY.format(key, len(OBJECTS[key]))
        ] = None
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            url, self.received = urlsplit(self.received.split()[1].decode()), b""
            key = unquote(url.path).removeprefix("/bucket").lstrip("/")
            body = OBJECTS[key] if key else listing(parse_qs(url.query))
            head = f"HTTP/1.1 200 OK\r\n{STAMP}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
            asyncio.get_running_loop().call_later(DELAY, self.transport.writelines, [head, body])


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", 0, backlog=1024
    )
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    FOLDER, DELAY = Path(sys.argv[1]), float(sys.argv[2])
    OBJECTS = {str(f.relative_to(FOLDER)): f.read_bytes() for f in FOLDER.rglob("*") if f.is_file()}
    uvloop.run(main())
