import os
import re
import subprocess

from tests.docs.pages import blocks, commands
from tests.support.cli import ONEPOD, User
from tests.support.programs import REPO, need

TUTORIAL = REPO / "docs/tutorial.md"


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    need("ssh")
    path = os.path.dirname(ONEPOD) + os.pathsep + os.environ["PATH"]
    env = {**os.environ, "PATH": path, "ONEPOD_HOME": str(tmp_path / "state")}
    user = User(tmp_path / "hello", env)
    user.write("train.py", *blocks(TUTORIAL, "python"))
    steps = list(commands(TUTORIAL))
    script = "exec 2>&1\n" + "".join(f"{command}\nprintf '\\0'\n" for command, _ in steps)
    try:
        done = subprocess.run(
            ["bash", "-ec", script], cwd=user.folder, env=env, input=b"", capture_output=True
        )
    finally:
        user("emulator", "stop")
    assert done.returncode == 0, done.stdout.decode()
    for (command, shown), output in zip(steps, done.stdout.decode().split("\0")[:-1], strict=True):
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", output, re.M), f"{command}\n{output}"
