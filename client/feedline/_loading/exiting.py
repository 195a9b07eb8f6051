"""Python ends a daemon thread as it next takes the GIL. Within torch, that aborts the process."""

import atexit
import weakref

from feedline._loading.prefetch import Prefetcher

_PATIENCE = 10.0
_prefetchers: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


def end_before_exit(prefetcher: Prefetcher) -> None:
    _prefetchers.add(prefetcher)


@atexit.register
def _end_all() -> None:
    for prefetcher in list(_prefetchers):
        prefetcher.close()
        prefetcher._thread.join(_PATIENCE)
