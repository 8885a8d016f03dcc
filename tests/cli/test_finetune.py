import re
import shutil

from tests.support.digits import BORROW
from tests.support.programs import REPO, eventually


def test_the_example_resumes_from_its_bucket_and_ends_as_an_unbroken_run(user):
    shutil.copytree(REPO / "examples/finetune", user.folder, dirs_exist_ok=True)
    assert "`uv lock` makes one" in user("run", "--up", "--", "true", code=2).stderr
    config = (user.folder / "onepod.toml").read_text().partition("[setup]")[0]
    user.write("onepod.toml", f"{config.replace('v4-16', 'v6e-1')}[[setup.step]]\nrun = '{BORROW}'")
    user("up", "--zone", "us-east5-b")
    user("run", "--", "true")  # so that the job's id is not the one that a new pod would give it

    # The first attempt gets as far as step 30, and never saves it.
    hang = """
        if os.environ["ONEPOD_ATTEMPT"] == "1" and step == 30:
            print(f"unbroken loss {loss:.6f}")
            __import__("time").sleep(300)"""
    text = (user.folder / "train.py").read_text()
    user.write("train.py", text.replace("= float(loss)", f"= float(loss){hang}"))
    user("run", "--recover", "--down", "-d", "--", "python", "train.py", "--steps", "30")
    eventually(lambda: "unbroken" in user("logs").stdout, seconds=120)
    user("emulator", "fault", "preempt", "finetune", "0")
    assert user.json("wait")["attempts"] == 2
    logs = user("logs").stdout
    assert "starting after step 20" in logs
    first, *_, unbroken, resumed = map(float, re.findall(r"loss (\S+)", logs))
    assert resumed == unbroken < first - 1
    assert user.emulator.resources() == []
