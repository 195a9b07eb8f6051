"""Keeps every contender off the network.

The tf.data service listens on all interfaces and cannot be told otherwise, so the whole run goes
into a network namespace that has only loopback.
"""

import fcntl
import os
import socket
import struct
import sys

_INSIDE = "FEEDLINE_BENCH_ISOLATED"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_NO_PROBES = {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "no_proxy": "localhost,127.0.0.1",
    "no_grpc_proxy": "localhost,127.0.0.1",
}


def restart_with_loopback_only() -> None:
    if _INSIDE not in os.environ:
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | _NO_PROBES | {_INSIDE: "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
