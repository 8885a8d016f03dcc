import signal
import subprocess
import time

from onepod.base import processes
from tests.support.programs import eventually


def test_a_shell_is_ended_before_it_can_see_its_child_end(tmp_path, monkeypatch):
    kill = processes.os.kill
    with subprocess.Popen(["bash", "-c", "sleep 100; touch next"], cwd=tmp_path) as shell:
        [child] = eventually(lambda: processes.descendants(shell.pid))
        monkeypatch.setattr(processes.os, "kill", lambda *args: kill(*args) or time.sleep(0.2))
        processes.send_signal([child, shell.pid], signal.SIGTERM)
    assert not (tmp_path / "next").exists()
