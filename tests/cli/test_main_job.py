import os
import re
import shutil
import subprocess
import sysconfig

import numpy as np
from sklearn.datasets import load_digits

from tests.support.programs import REPO


def test_the_demo_trains_over_sixteen_devices_and_leaves_nothing(user):
    shutil.copytree(REPO / "examples/digits", user.folder, dirs_exist_ok=True)
    (user.folder / "weights.npz").unlink(missing_ok=True)
    # The tests have no package index, so the hosts borrow the tests' JAX.
    config = (user.folder / "onepod.toml").read_text().partition("[setup]")[0]
    borrow = (
        f"echo {sysconfig.get_path('purelib')} > $(echo $VIRTUAL_ENV/lib/*/site-packages)/a.pth"
    )
    user.write("onepod.toml", f"{config}[[setup.step]]\nrun = '{borrow}'\n")
    env = {name: value for name, value in user.env.items() if name != "ONEPOD_EMULATE"}

    done = subprocess.run(
        [os.fspath(user.folder / "demo.sh"), "--emulate"], env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "16 devices on 4 hosts" in done.stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    assert losses[-1] < losses[0] / 10
    weights, digits = np.load(user.folder / "weights.npz"), load_digits()
    hidden = np.maximum(digits.data / 16 @ weights["w0"] + weights["b0"], 0)
    assert np.mean(np.argmax(hidden @ weights["w1"] + weights["b1"], 1) == digits.target) > 0.95
    assert user.emulator.resources() == []
