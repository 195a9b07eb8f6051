"""Whose task goes next, on a simulated clock."""

from collections import Counter

import pytest

from feedline_service.workers.turns import Turn, Turns

TICKS_A_SECOND = 100
FOREVER = 1e9


def simulate(workers, seconds_of, *, starts=None, seconds=60):
    """Each context always has tasks waiting. Gives their workers' seconds, and the most at once."""
    tick, had, running, most = 0, Counter(), set(), 0
    turns = Turns(workers, lambda: tick / TICKS_A_SECOND)
    for tick in range(seconds * TICKS_A_SECOND):
        for key, each in seconds_of.items():
            if tick == (starts or {}).get(key, 0) * TICKS_A_SECOND:
                for _ in range(4 * workers):
                    turns.add(Turn(key, None, each))
        for turn in [t for t in running if tick / TICKS_A_SECOND - t.began > t.task - 1e-6]:
            running.remove(turn)
            turns.finish(turn)
            turns.add(Turn(turn.key, None, turn.task))
        running.update(iter(turns.take, None))
        had.update(turn.key for turn in running)
        most = max(most, len(running))
    return {key: ticks / TICKS_A_SECOND for key, ticks in had.items()}, most


@pytest.mark.parametrize("task_seconds", [0.05, 2, FOREVER])
def test_a_context_that_is_alone_has_every_worker_and_no_spare(task_seconds):
    assert simulate(3, {"alone": task_seconds}, seconds=10) == ({"alone": 30}, 3)


@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_short_tasks_share_by_time_with_no_spare(workers):
    had, most = simulate(workers, {"quick": 0.02, "slow": 0.4})
    assert had["quick"] == pytest.approx(30 * workers, rel=0.1)
    assert most == workers


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("task_seconds", [2, FOREVER])
def test_a_newcomer_gets_its_half_from_long_tasks_that_hold_every_worker(workers, task_seconds):
    had, most = simulate(workers, {"long": task_seconds, "quick": 0.05}, starts={"quick": 10})
    assert had["quick"] > 0.95 * 50 * workers / 2
    assert had["long"] > 0.95 * 60 * workers / 2
    assert most <= 2 * workers


def test_many_slow_contexts_leave_a_spare_for_a_quick_one():
    had, most = simulate(2, {**dict.fromkeys("abcdefgh", 5), "quick": 0.05}, starts={"quick": 30})
    assert had["quick"] > 25
    assert most == 6


def test_lanes_take_turns_and_each_keeps_its_order():
    turns = Turns(10)
    added = {task: Turn("key", task[0], task) for task in ("a1", "a2", "a3", "a4", "b1", "b2")}
    for turn in added.values():
        turns.add(turn)
    turns.withdraw(added["a2"])
    assert [turn.task for turn in iter(turns.take, None)] == ["a1", "b1", "a3", "b2", "a4"]


@pytest.mark.parametrize(("earlier", "went_well", "hung"), [(5, True, 20), (60, False, 3)])
def test_a_task_seems_hung_only_beside_those_that_went_well(earlier, went_well, hung):
    now = 0
    turns = Turns(1, lambda: now)
    turns.add(Turn("key", None, None))
    turn, now = turns.take(), earlier
    turns.finish(turn, went_well=went_well)
    turns.add(Turn("key", None, None))
    turn, now = turns.take(), earlier + hung
    assert not turns.seems_hung(turn)
    now += 1
    assert turns.seems_hung(turn)
