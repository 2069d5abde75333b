"""Worker pools, from a script that has no `__main__` guard."""

import os
import subprocess
import sys

import pytest

from monai_itemclip.workers import in_parallel

from .test_index import add_study, row, write_table

SCRIPT = """
import multiprocessing, os, signal, sys, time
from monai_itemclip.indexing import index, survey
from monai_itemclip.workers import in_parallel

multiprocessing.set_start_method(sys.argv[1])
survey._CHUNK, survey._START_SECONDS = 2, 0
print(index("scans", "out", ["reports.csv"], workers=2).studies.total())
try:
    list(in_parallel(signal.raise_signal, [signal.SIGCONT, signal.SIGKILL, signal.SIGCONT], 2, 0))
except ChildProcessError as error:
    print(error, flush=True)
for count, _ in enumerate(in_parallel(time.sleep, [0, 0, 600, 600], 2, 0)):
    if count:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_script_runs_once_and_no_death_leaves_anything_waiting(tmp_path, method):
    for number in range(4):
        add_study(tmp_path / "scans", number)
    write_table(tmp_path / "reports.csv", map(row, range(4)))
    (tmp_path / "script.py").write_text(SCRIPT)
    # The output ends only when the last worker has.
    done = subprocess.run([sys.executable, "script.py", method], cwd=tmp_path, capture_output=True, timeout=120)
    count, error = done.stdout.decode().splitlines()
    assert count == "4" and "a worker process died" in error


def test_a_short_job_starts_no_process():
    assert set(in_parallel(lambda _: os.getpid(), range(100), 4, 60)) == {os.getpid()}
