import os

import pytest
from loky import BrokenProcessPool

from pipeline.runner import Runner, run_in_subprocess
from pipeline.threads import count_cores


def test_jobs_on_any_thread_share_one_process_for_each_core():
    jobs = {str(index): lambda: run_in_subprocess("numpy", os.getpid) for index in range(4)}
    process_ids = {pid for _ in range(count_cores() + 1) for pid in Runner().run_parallel(jobs).values()}
    assert len(process_ids) <= count_cores()
    assert run_in_subprocess("scipy", os.getpid) not in {*process_ids, os.getpid()}


def test_a_process_that_dies_fails_only_its_own_call():
    with pytest.raises(BrokenProcessPool):
        run_in_subprocess("scipy", os._exit, 1)
    assert run_in_subprocess("scipy", abs, -2) == 2
