import numpy as np

from tests.support.digits import copy_digits
from tests.support.programs import eventually


def test_a_run_that_is_shut_down_ends_with_the_weights_of_an_unbroken_one(user, tmp_path):
    copy_digits(user)
    train = ("python", "train.py", "--steps", "80")
    user("up", "--type", "v5p-16", "--provider", "gce", "--zone", "us-east5-a", "--spot")
    assert "8 devices on 2 hosts" in user("run", "--", *train).stdout
    user("pull", "weights.npz", "unbroken.npz")

    # Slowed down in the first attempt only, so that the notice comes in mid-run.
    slow = "import os, time\nif os.environ['ONEPOD_ATTEMPT'] == '1' and step > 30: time.sleep(0.2)"
    text = (user.folder / "train.py").read_text()
    user.write(
        "train.py", text.replace("loss = float(loss)", f"loss = float(loss); exec({slow!r})")
    )
    user("run", "--recover", "--down", "-d", "--", *train, "--checkpoints", tmp_path / "bucket")
    eventually(lambda: "step   40" in user("logs").stdout, seconds=120)
    user("emulator", "fault", "preempt", "digits", "0")  # by signals alone

    assert user.json("wait")["attempts"] == 2
    logs = user("logs")
    saved = logs.stderr.partition("saved step ")[2].split()[0]
    assert f"resuming after step {saved}" in logs.stdout
    folder = logs.stderr.partition("Saved in ")[2].splitlines()[0]
    resumed = np.load(f"{folder}/worker-0/project/weights.npz")
    unbroken = np.load(user.folder / "unbroken.npz")
    assert all(np.array_equal(resumed[name], unbroken[name]) for name in ("w0", "b0", "w1", "b1"))
    assert user.emulator.resources() == []
