"""What may stand between a trainer and its server: a faulty wire, or nginx."""

import contextlib
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from support.servers import wait_until
from support.tiers import program


@dataclass
class Fault:
    """Happens at byte `at` of one direction of one connection."""

    kind: Literal["cut", "reset", "flip", "freeze"]
    at: int
    mask: int = 1
    upstream: bool = False
    happened: bool = False


class FaultyProxy:
    """Each new connection takes the next of `faults`, if there is one.

    A loader's reports come at any moment, so they take none and are not counted.
    """

    def __init__(self, port, bytes_per_second=None):
        self._bytes_per_second = bytes_per_second
        self.faults = deque()
        self.connections = 0
        self._port, self._sockets = port, set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def hang_up(self):
        _shut_down(*self._sockets.copy())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _fault_for(self, client):
        if b"/reports?" in client.recv(256, socket.MSG_PEEK):
            return None
        self.connections += 1
        with contextlib.suppress(IndexError):
            return self.faults.popleft()

    def _relay(self, client):
        with client, socket.socket() as server, contextlib.suppress(OSError):
            fault = self._fault_for(client)
            server.connect(("127.0.0.1", self._port))
            self._sockets.add(client)
            up, down = (fault, None) if fault and fault.upstream else (None, fault)
            requests = threading.Thread(target=_copy, args=(client, server, up), daemon=True)
            requests.start()
            _copy(server, client, down, self._bytes_per_second)
            requests.join()
        self._sockets.discard(client)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut_down(self._listener)
        self._listener.close()
        self.hang_up()


def _copy(source, sink, fault, bytes_per_second=None):
    passed = 0
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := bytearray(source.recv(1 << 16)):
            if fault and passed <= fault.at < passed + len(data):
                fault.happened, at = True, fault.at - passed
                if fault.kind != "flip":
                    sink.sendall(data[:at])
                    if fault.kind == "reset":
                        sink.setsockopt(
                            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                        )
                        sink.shutdown(socket.SHUT_RD)
                    if fault.kind == "cut":
                        break
                    return
                data[at] ^= fault.mask
            sink.sendall(data)
            passed += len(data)
            if bytes_per_second:
                time.sleep(len(data) / bytes_per_second)
    _shut_down(source, sink)


def _shut_down(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


_NGINX = """
daemon off; master_process off; pid pid; error_log error.log;
events {{}}
http {{
    log_format plain "$upstream_addr $request $status $bytes_sent";
    access_log access.log plain;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    proxy_read_timeout 2s; proxy_send_timeout 2s; send_timeout 2s;
    upstream localhost {{ {servers} }}
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://localhost; }} }}
}}
"""


@contextlib.contextmanager
def nginx(*upstreams):
    """With its default buffering, and timeouts of 2 s. Yields its URL and its folder of logs."""
    command = [program("nginx", "nginx-light"), "-c", "conf", "-e", "stderr"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    servers = "".join(f"server {url.removeprefix('http://')} max_fails=0;" for url in upstreams)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf").write_text(_NGINX.format(port=port, servers=servers))
        with subprocess.Popen([*command, "-p", folder]) as process:
            try:
                wait_until(Path(folder, "pid").exists)
                yield f"http://127.0.0.1:{port}", Path(folder)
            finally:
                process.kill()
