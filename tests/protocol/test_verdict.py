import pytest

from onepod.protocol.verdict import judge


def end(time, code, state=None, worker=None):
    stop = {"stop": {"state": state, "worker": worker}} if state else {}
    return {"time": time, "code": code, **stop}


def crash(time, then, code=1):
    return {**then, "crash": {"time": time, "code": code}}


PEER = {"after_peer": True}
CASES = {
    "all succeed": ([end(1, 0), end(2, 0)], ("succeeded", 0, None)),
    "the first failure counts": ([end(2, 1), end(1, 7)], ("failed", 7, 1)),
    "a stopped host is not blamed, whatever its clock says": (
        [end(1, 143, "failed", 1), end(2, 7)],
        ("failed", 7, 1),
    ),
    "a crash after a cancel": ([end(1, 0, "cancelled"), end(2, 1)], ("cancelled", 130, None)),
    "a cancel after a crash": ([end(2, 143, "cancelled"), end(1, 5)], ("failed", 5, 1)),
    "a crash after a timeout": ([end(1, 143, "timed_out"), end(2, 1)], ("timed_out", 124, None)),
    "a host that died of its peer": ([{**end(1, 134), **PEER}, end(2, 137)], ("failed", 137, 1)),
    "a crash that was slow to exit": ([crash(2, end(3, 1)), crash(1, end(9, 3))], ("failed", 3, 1)),
    "a crash whose script was stopped": (
        [{**end(2, 1), **PEER}, crash(1, end(4, 143, "failed", 0), code=3)],
        ("failed", 3, 1),
    ),
    "a crash that JAX then aborted": (
        [{**end(2, 1), **PEER}, crash(1, end(3, 134), code=3)],
        ("failed", 3, 1),
    ),
    "a crash that its script handled": (
        [end(5, 7), crash(1, end(6, 143, "failed", 0))],
        ("failed", 7, 0),
    ),
    "a loss explains an earlier crash": ([end(1, 1), end(9, 125, "lost", 1)], ("lost", 125, 1)),
}


@pytest.mark.parametrize(("exits", "expected"), CASES.values(), ids=CASES)
def test_a_job_is_judged_by_its_first_cause(exits, expected):
    verdict = judge(dict(enumerate(exits)))
    assert (verdict["state"], verdict["code"], verdict["worker"]) == expected
