import os
import subprocess

from tests.support.cli import ONEPOD
from tests.support.digits import copy_digits


def test_the_demo_trains_on_a_tpu7x_through_a_preemption_and_leaves_nothing(user):
    copy_digits(user)
    env = {**user.env, "PATH": os.pathsep.join([os.path.dirname(ONEPOD), user.env["PATH"]])}
    done = subprocess.run([user.folder / "preempted.sh"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in (
        "instance-group",
        "16 devices on 2 hosts",
        "resuming after step",
        "holds nothing",
    ):
        assert words in done.stdout
    assert user.json("wait")["attempts"] == 2
    assert user.emulator.resources() == []
