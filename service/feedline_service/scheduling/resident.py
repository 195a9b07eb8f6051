"""Which rows of an index are in memory, so that the event loop can slice them with no disk.

Handing a small batch to a thread or a worker takes longer than slicing it. So a thread reads the
rows that are due, many batches at a time, and whatever it has not reached goes to the workers.
"""

from collections.abc import Sequence

from feedline_service.execution.runner import Runner
from feedline_service.storage.index_files import DamagedIndexError
from feedline_service.workers.threads import in_background

_REMEMBERED = 1 << 17


class ResidentRows:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._ids: set[int] = set()

    def expect(self, ids: Sequence[int]) -> None:
        def page_in() -> None:
            try:
                self._runner.files.watching(self._runner.reader.page_in)(ids)
            except DamagedIndexError:
                return  # The workers will say so.
            if len(self._ids) > _REMEMBERED:  # By now the system may have let some go.
                self._ids = set()
            self._ids.update(ids)

        in_background(page_in)

    def runner_for(self, ids: Sequence[int]) -> Runner | None:
        return self._runner if ids and self._ids.issuperset(ids) else None
