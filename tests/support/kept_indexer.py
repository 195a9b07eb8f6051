"""Makes a server keep an indexing process for its next put, where it would start another.

A new interpreter is nine tenths of what a small put costs, and the quick tier makes hundreds.
"""

from feedline import FeedlineError
from feedline_service.indexing import building

_idle = []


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


building.WorkerProcess = lambda: _idle.pop() if _idle else _KeptProcess()
