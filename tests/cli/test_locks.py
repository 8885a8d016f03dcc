"""The environment is the project's: lock files, extras, groups, and versions resolved once."""

import subprocess
import zipfile

import pytest
from uv import find_uv_bin

from tests.cli.test_setup import ran
from tests.support.cli import User
from tests.support.library import BACKEND, PYPROJECT as BUILD
from tests.support.programs import eventually

PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["base"]
optional-dependencies = { tpu = ["fast", "libtpu"] }
[dependency-groups]
dev = ["tool"]
docs = ["book"]
[[tool.uv.index]]
name = "ours"
url = "wheels"
format = "flat"
default = true
"""
LIST = "uv pip list -q --format freeze | grep -v ^pip= | xargs"


def publish(folder, name, version):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")


def uv(user, *words):
    subprocess.run([find_uv_bin(), "-q", "--no-cache", *words], cwd=user.folder, check=True)


def write_project(user, setup, more=""):
    user.write("onepod.toml", f"[setup]\n{setup}")
    user.write("pyproject.toml", PYPROJECT + more)
    for name in ("base", "fast", "libtpu", "tool", "book"):
        publish(user.folder / "wheels", name, "1")
    return user


def installed(user):
    [same] = {host["stdout"] for host in user.json("exec", "--", LIST)["hosts"]}
    return same.strip()


@pytest.fixture
def someone(onepod, tmp_path):
    return User(tmp_path / tmp_path.name.replace("_", " "), onepod.env, onepod.emulator)


def test_hosts_get_the_locked_versions_with_extras_groups_and_members(someone):
    write_project(someone, "", "[tool.uv.workspace]\nmembers = ['lib']")
    someone.write("lib/pyproject.toml", f"{BUILD}[project]\nname = 'tiny'\nversion = '1.0'")
    someone.write("lib/backend.py", BACKEND)
    uv(someone, "lock")
    publish(someone.folder / "wheels", "base", "2")
    assert 'add lock = "uv.lock" under [setup]' in someone("setup").stderr
    assert "uv.lock" not in someone("setup").stderr

    someone.write("onepod.toml", "[setup]\nlock = 'uv.lock'\nextras = 'TPU'")
    assert list(ran(someone)) == ["python", "lock"]
    assert installed(someone) == "base==1 fast==1 tiny==1.0 tool==1"
    assert ran(someone) == {}
    someone.write("onepod.toml", "[setup]\nlock = 'uv.lock'\ngroups = ['docs']")
    uv(someone, "lock", "--upgrade")
    ran(someone)
    assert installed(someone) == "base==2 book==1 tiny==1.0"
    someone.write("lib/pyproject.toml", f"{BUILD}[project]\nname = 'tiny'\nversion = '2.0'")
    assert "run `uv lock`" in someone("setup", code=1).stderr


def test_a_standard_lock_is_installed_too(someone):
    write_project(someone, "lock = 'pylock.toml'")
    uv(someone, "export", "--extra=tpu", "--no-dev", "-o", "pylock.toml")
    publish(someone.folder / "wheels", "base", "2")
    ran(someone)
    assert installed(someone) == "base==1 fast==1"


def test_extras_and_groups_need_no_lock(someone):
    ran(write_project(someone, "extras = ['tpu']\ngroups = ['docs']"))
    assert installed(someone) == "base==1 book==1 fast==1"


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("pyproject.toml", PYPROJECT.replace('"base"', '"base", "book"'), "Run `uv lock` in"),
        ("pyproject.toml", PYPROJECT.replace('"base"', '"new"'), "uv.lock is out of date"),
        (".gitignore", "*.lock", 'add "!/uv.lock" to exclude'),
        ("onepod.toml", "setup = { lock = true, extras = 'tup' }", "Extra `tup` is not defined"),
        ("onepod.toml", "setup.lock = 'pylock.toml'", "pylock.toml does not exist"),
        ("onepod.toml", "setup.lock = 'poetry.lock'", "not a lock file that uv reads"),
        ("onepod.toml", "setup.lock = '../uv.lock'", "put onepod.toml beside the lock"),
    ],
    ids=range(7),
)
def test_a_bad_lock_is_refused_before_there_is_a_pod(someone, name, text, complaint):
    uv(write_project(someone, "lock = 'uv.lock'"), "lock")
    before = someone.emulator.resources()
    someone.write(name, text)
    assert complaint in someone("up", "other", "--type", "v4-8", code=2).stderr
    assert someone.emulator.resources() == before


def test_without_a_lock_hosts_that_see_other_releases_get_those_of_worker_0(someone):
    someone.write("onepod.toml", "[setup]\npip = ['--no-index', '-f ~/index', 'base']")
    indexes = [someone.emulator.host_home("pod", worker) / "index" for worker in range(4)]
    for index in indexes:
        publish(index, "base", "1")
    publish(indexes[2], "base", "2")
    ran(someone)
    assert installed(someone) == "base==1"
    someone("exec", "-w", "2", "--", 'rm -r "$VIRTUAL_ENV"')
    assert ran(someone) == {"python": [2], "packages": [2]}
    assert installed(someone) == "base==1"


def test_without_a_lock_a_later_attempt_gets_the_versions_of_the_first(user, tmp_path):
    publish(index := tmp_path / "index", "base", "1")
    user.write("onepod.toml", f"[setup]\npip = ['--no-index', '-f {index}', 'base']")
    user("up", "pod", "--type", "v4-8", "--spot")
    publish(index, "base", "2")
    user("run", "--recover", "-d", "--", f"{LIST}; [ $ONEPOD_ATTEMPT = 2 ] || sleep 300")
    eventually(lambda: "base" in user("logs").stdout, 60)
    user("emulator", "fault", "preempt", "pod")
    assert user.json("wait")["attempts"] == 2
    assert user("logs").stdout == "base==1\nbase==1\n"
