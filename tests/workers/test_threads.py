import asyncio

import pytest

from feedline_service.workers.threads import off_loop


def test_an_iterator_that_ends_off_the_loop_is_an_error_and_no_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(off_loop(next, iter(())), 10))
