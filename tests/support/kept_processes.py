"""Makes a server keep the processes that index and try a pipeline, where each put starts its own.

New interpreters are nearly all that a small put costs, and the tests make hundreds.
"""

import contextlib

from feedline import FeedlineError
from feedline_service.indexing import building
from feedline_service.inspecting import trial
from feedline_service.workers.pool import ProcessPool

_idle, _pools = [], {}


class _KeptProcess(building.WorkerProcess):
    has_answered = False

    async def call(self, *arguments, **options):
        self.has_answered = False
        try:
            result = await super().call(*arguments, **options)
        except FeedlineError:
            self.has_answered = True
            raise
        self.has_answered = True
        return result

    def stop(self):
        if self.has_answered and not self.death:
            _idle.append(self)
        else:
            super().stop()


@contextlib.asynccontextmanager
async def _kept_pool(size):
    if size not in _pools:
        _pools[size] = await ProcessPool(size).__aenter__()
    yield _pools[size]


trial.ProcessPool = _kept_pool
building.WorkerProcess = lambda: _idle.pop() if _idle else _KeptProcess()
