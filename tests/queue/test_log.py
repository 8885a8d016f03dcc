import json

import pytest

from onepod.agent.queue.log import QueueLog
from tests.promises.test_formats import STORED


@pytest.mark.parametrize(
    ("recover", "retries", "attempts"), [(False, 0, 1), (False, 2, 3), (True, 0, 4), (True, 2, 6)]
)
def test_a_job_that_always_hangs_spends_recoveries_and_then_retries(
    tmp_path, recover, retries, attempts
):
    batch = json.loads((STORED / "waiting/queue/book").read_text())
    hung = json.loads((STORED / "waiting/jobs/1-1/verdict.json").read_text())
    log = QueueLog(str(tmp_path))
    log.add([batch | {"recover": recover, "retries": retries}])
    [entry] = log.entries.values()
    while not entry.end:
        end = {"kind": "end", "id": entry.id, "attempt": entry.attempt, "verdict": hung}
        log.add([end | {"again": bool(entry.after(hung)), "error": ""}])
    assert entry.attempt == attempts
