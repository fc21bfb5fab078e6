import gc
import threading
import time

import numpy as np
import pytest

from chesseval.runtime import team as teams
from chesseval.runtime.jit import kernel
from chesseval.runtime.jobs import Job
from chesseval.runtime.team import Team


@kernel
def add_up_the_row_before(work, number, thread):
    table, row, threads = work
    for _ in range(number * 997 % 5000):  # Tasks differ in length.
        threads[thread] += np.sqrt(threads[thread] + 1)
    table[row, number] += table[row - 1].sum() % 1009 + number


def chain(table, threads):
    """Each phase reads all that the phase before it wrote, and one has no tasks."""
    return [[Job(add_up_the_row_before, (table, row, threads), 0 if row == 2 else 7)] for row in range(len(table))]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_each_task_runs_once_and_after_the_phase_before_it(size):
    team, (found, wanted), threads = Team(size), np.zeros((2, 4, 7), np.int64), np.zeros(size)
    for step in range(1500):
        team.start(chain(found, threads))
        for row in (0, 1, 3):
            wanted[row] += wanted[row - 1].sum() % 1009 + np.arange(7)
        if step % 300 == 0:  # The threads fall asleep, and then leave.
            time.sleep(step / 600 * teams.IDLE_MICROSECONDS / 1e6)
    team.finish()
    assert (found == wanted).all() and np.count_nonzero(threads) >= min(size, 2)


def test_the_threads_end_with_their_team_even_in_the_middle_of_a_step():
    before, team, table = set(threading.enumerate()), Team(3), np.zeros((4, 7), np.int64)
    team.start(chain(table, np.zeros(3)))
    started = set(threading.enumerate()) - before
    del team
    gc.collect()
    for thread in started:
        thread.join(30)
    assert started and not any(thread.is_alive() for thread in started) and table[3].any()
