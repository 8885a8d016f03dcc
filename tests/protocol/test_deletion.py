import itertools
import typing

import pytest

from onepod.model.pods import PodState
from onepod.protocol.deletion import Facts, decide

D, K, W = "delete", "keep", "wait"
UNASKED = ("finished", "broken", "unwanted")


@pytest.mark.parametrize(
    ("facts", "actions"),
    [
        (Facts("ready"), (D, D, D)),
        (Facts("ready", use="job 3"), (W, W, W)),
        (Facts("ready", use="queued jobs", only_waits=True), (W, D, W)),
        (Facts("ready", silent="worker 1"), (W, D, W)),
        (Facts("ready", silent="worker 0", is_copied=True), (D, D, D)),
        (Facts("ready", silent="worker 0", is_copied=True, unsaved="1 file"), (K, K, K)),
        (Facts("ready", unsaved="1 file"), (K, K, K)),
        (Facts("ready", silent="worker 1", unsaved="1 file"), (W, K, W)),
        (Facts("ready", unsaved="1 file", is_doomed=True), (K, D, K)),
        (Facts("ready", stranger="ada"), (K, K, K)),
        (Facts("ready", silent="worker 1", is_untouched=True), (D, D, D)),
        (Facts("ready", use="a login shell", is_untouched=True), (W, W, W)),
        (Facts("repairing"), (K, D, K)),
        (Facts("stopped"), (K, K, K)),
        (Facts("unknown"), (W, W, W)),
        (Facts("a state of next year"), (W, W, W)),
        (Facts("preempted"), (D, D, D)),
        (Facts("preempted", use="job 3"), (W, W, W)),
        (Facts("deleting"), (D, D, D)),
        (Facts("failed"), (K, D, K)),
        (Facts("failed", has_disks=False), (D, D, D)),
        (Facts("creating"), (W, W, W)),
        (Facts("creating", has_disks=False), (D, D, D)),
        (Facts("queued", has_disks=False), (D, D, D)),
    ],
)
def test_what_may_be_deleted(facts, actions):
    assert tuple(decide(reason, facts).action for reason in UNASKED) == actions
    assert decide("ordered", facts).action == D


def test_nothing_in_use_goes_unasked_and_nothing_is_kept_or_lost_without_a_word():
    texts = [("", word) for word in ("job 3", "worker 1", "1 file")]
    states, both = typing.get_args(PodState), (False, True)
    for reason, *fields in itertools.product((*UNASKED, "ordered"), states, *texts, both, both):
        facts = Facts(*fields)
        decision = decide(reason, facts)
        if decision.action != D:
            assert decision.why
            continue
        assert reason == "ordered" or not facts.use
        assert all(text in " ".join(decision.losses) for text in facts[1:4])
        assert decision.losses or facts.state == "ready" or not facts.has_disks
