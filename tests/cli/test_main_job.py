import os
import re
import subprocess

import numpy as np
from sklearn.datasets import load_digits

from tests.support.digits import copy_digits


def test_the_demo_trains_over_sixteen_devices_and_leaves_nothing(user):
    copy_digits(user)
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


# Assumes: `jax.process_index()` need not be the worker number, and the coordinator is on worker 0
# all the same. Source: reports; JAX's `cloud_tpu_cluster.py`.
def test_the_example_works_when_jaxs_first_process_is_not_worker_0(user, tmp_path):
    copy_digits(user)
    user("up", "--type", "v4-16")
    user("emulator", "fault", "shuffle-ranks", "digits")

    done = user("run", "--", "python", "train.py", "--checkpoints", tmp_path / "bucket")

    assert "[1] 8 devices on 2 hosts" in done.stdout
    assert float(re.search(r"\[1\] test accuracy (\S+)", done.stdout)[1]) > 0.9
    assert not (user.work(0, "digits") / "weights.npz").exists()
    user("pull", "weights.npz", ".")
    assert np.load(user.folder / "weights.npz")["w0"].shape == (64, 128)
