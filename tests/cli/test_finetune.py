import re
import shutil

from tests.support.digits import BORROW
from tests.support.programs import REPO, eventually


def test_the_example_resumes_from_its_bucket_and_ends_as_an_unbroken_run(user):
    shutil.copytree(REPO / "examples/finetune", user.folder, dirs_exist_ok=True)
    user("run", "--up", "--dry-run", "--", "true")  # which would refuse a stale lock
    config = (user.folder / "onepod.toml").read_text().partition("[setup]")[0]
    user.write("onepod.toml", f"{config.replace('v4-16', 'v6e-1')}[[setup.step]]\nrun = '{BORROW}'")
    train = ("python", "train.py", "--steps", "40")
    user("up", "--zone", "us-east5-b")
    unbroken = re.findall(r"loss (\S+)", user("run", "--", *train).stdout)
    assert float(unbroken[-1]) < float(unbroken[0]) - 1

    hang = "import time\nif os.environ['ONEPOD_ATTEMPT'] == '1' and step == 25: time.sleep(300)"
    text = (user.folder / "train.py").read_text()
    user.write("train.py", text.replace("= float(loss)", f"= float(loss); exec({hang!r})"))
    user("run", "--recover", "--down", "-d", "--", *train)
    eventually(lambda: "step   20" in user("logs").stdout, seconds=120)
    user("emulator", "fault", "preempt", "finetune", "0")
    assert user.json("wait")["attempts"] == 2
    logs = user("logs").stdout
    assert "starting after step 20" in logs
    assert re.findall(r"loss (\S+)", logs) == unbroken
    assert user.emulator.resources() == []
