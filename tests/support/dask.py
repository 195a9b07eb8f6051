"""A server whose workers are a real Dask cluster on loopback."""

import contextlib

from clusters import Cluster
from support.servers import Server


@contextlib.contextmanager
def on_dask(roots, *flags):
    with (
        Cluster() as cluster,
        Server(f"--dask={cluster.address}", *flags, roots=roots, workers=None) as server,
    ):
        yield cluster, server
