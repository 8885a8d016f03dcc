import json
import zipfile

from tests.support.cli import User
from tests.support.programs import eventually
from tests.support.sessions import kill

CONFIG = """
[env]
TOKEN = { from_env = true }
[setup]
apt = ["ffmpeg"]
requirements = "requirements.txt"
[[setup.step]]
name = "count"
run = "cat input.txt >> ~/runs"
workers = "0,2"
inputs = ["input.txt"]
"""


def write_wheel(folder, version):
    info = f"tiny-{version}.dist-info"
    with zipfile.ZipFile(folder / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", f"VERSION = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "tiny.py,,\n")


def ran(onepod, *flags):
    steps = onepod.json("setup", *flags)["steps"]
    return {step["name"]: step["workers"] for step in steps if step["workers"]}


def test_setup_does_each_thing_once_and_again_only_when_it_changes(onepod):
    everyone = [0, 1, 2, 3]
    onepod.env["TOKEN"] = "hunter22"
    onepod.write("onepod.toml", CONFIG)
    onepod.write("requirements.txt", "--no-index\n--find-links .\n-r pins.txt\n")
    onepod.write("pins.txt", "tiny==1.0\n")
    onepod.write("input.txt", "a")
    write_wheel(onepod.folder, "1.0")
    write_wheel(onepod.folder, "2.0")

    assert list(ran(onepod)) == ["apt", "python", "packages", "step count"]
    assert ran(onepod) == {}
    onepod.write("input.txt", "b")
    assert ran(onepod) == {"step count": [0, 2]}
    onepod.write("pins.txt", "tiny==2.0\n")
    assert ran(onepod) == {"packages": everyone}
    seen = onepod.json(
        "exec", "--", "python -c 'import tiny; print(tiny.VERSION)'; cat ~/runs", code=1
    )
    assert [host["stdout"] for host in seen["hosts"]] == ["2.0\nab", "2.0\n", "2.0\nab", "2.0\n"]
    onepod("exec", "--", "dpkg-query -W ffmpeg")

    onepod("exec", "-w", "3", "--", "rm -r $VIRTUAL_ENV")
    assert ran(onepod) == {"python": [3], "packages": [3]}
    assert ran(onepod, "--force")["apt"] == everyone


def test_a_failed_step_shows_its_last_output_and_runs_again_only_where_it_failed(onepod):
    onepod.env["TOKEN"] = "hunter22"
    step = "[ $ONEPOD_WORKER != 1 ] || [ -e ~/mended ] || { echo bad $TOKEN; exit 4; }"
    env = "[env]\nTOKEN = { from_env = true }\n"
    onepod.write("onepod.toml", f"{env}[[setup.step]]\nname = 'picky'\nrun = '{step}'")
    stderr = onepod("setup", code=1).stderr
    assert "failed at step picky on worker 1: exit code 4\n  [1] bad ***" in stderr
    onepod("exec", "--", "touch ~/mended")
    assert ran(onepod) == {"step picky": [1]}


def test_requirements_work_when_ignored_by_git_and_in_utf_16(onepod):
    write_wheel(onepod.folder, "1.0")
    onepod.write("onepod.toml", "[setup]\nrequirements = 'Local/My Needs.txt'")
    onepod.write(".gitignore", "Local/\n")
    lines = "--no-index\r\n-f ..\r\n-r ..\\pins.txt  # all of them\r\n"
    onepod.write("Local/My Needs.txt", lines.encode("utf-16-le"))
    onepod.write("pins.txt", "Tiny==1.0\r".encode("utf-16-be"))
    assert "packages" in ran(onepod)
    seen = onepod("exec", "-b", "--", "python -c 'import tiny; print(tiny.VERSION)'")
    assert seen.stdout == "--- 0-3 (4) ---\n1.0\n"
    (onepod.folder / "pins.txt").unlink()
    assert "pins.txt does not exist\n  Local/My Needs.txt names" in onepod("setup", code=2).stderr


def test_set_up_carries_on_when_the_agent_dies_under_a_step(onepod, tmp_path):
    user = User(tmp_path / "orphan", onepod.env, onepod.emulator)
    step = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done"
    user.write("onepod.toml", f"[[setup.step]]\nrun = '{step}'\nworkers = '1'\n")
    with user.start("setup") as setting_up:
        eventually((user.work(1) / "runs").exists, 60)
        agent = user.work(1).parent / ".onepod/pods/pod-1/agent.json"
        kill(json.loads(agent.read_text())["pid"])
        (user.work(1) / "go").touch()
        said = setting_up.communicate()[1]
    assert setting_up.returncode == 0, said
    assert (user.work(1) / "runs").read_text() == "ran\n"
