from onepod.link import enrol
from onepod.model.progress import Progress


def test_a_ban_after_three_refusals_is_waited_out(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(enrol.time, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(enrol.time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    wait = enrol._Wait(120, lambda: None, Progress())
    for _ in range(3):
        wait.pause([0], denied=True)
    banned = clock[-2]
    assert (banned > 15, wait.deadline) == (True, 120)
    wait.pause([0], denied=False)
    assert wait.deadline > banned + 120
