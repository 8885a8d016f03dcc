import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.conftest import ISOLATED
from tests.support import guard
from tests.support.cli import emulated_user
from tests.support.programs import REPO, need
from tests.support.turns import turn

CONFIG = """
[env]
COLOUR = "red $HOME"
KEY = {{ from_env = true }}

[[setup.step]]
run = "printf '%s\\\\n' {folders} > $(echo $VIRTUAL_ENV/lib/*/site-packages)/a.pth"
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """In the sweep example, with Ray on two slices of two hosts. They borrow Ray and JAX."""
    if not ISOLATED:
        pytest.skip("Ray's metadata addresses are fixed, so it needs a network namespace")
    [borrowed] = Path(need("ray")).parents[1].glob("lib/python*/site-packages")
    before = guard.attempts_to_leave()
    deep = tmp_path_factory.mktemp("ray-in-a-folder-too-deep-for-a-unix-socket")
    with emulated_user(deep) as someone:
        shutil.copytree(REPO / "examples/sweep", someone.folder, dirs_exist_ok=True)
        pod = (someone.folder / "onepod.toml").read_text().partition("[setup]")[0]
        folders = f"{borrowed} {sysconfig.get_path('purelib')}"
        someone.write("onepod.toml", pod + CONFIG.format(folders=folders))
        someone.env["KEY"] = "hush-hush-1234"
        someone("up", "--type", "v4-16")
        with turn(tmp_path_factory, alone=True):  # Ray gives a raylet 30 s, with no setting
            someone("ray", "up")
        assert guard.attempts_to_leave() == before, "Ray aimed at an address off loopback"
        yield someone
