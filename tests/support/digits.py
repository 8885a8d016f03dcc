"""The digits example, made to run with no package index."""

import shutil
import sysconfig

from tests.support.programs import REPO

# The tests have no package index, so hosts borrow the tests' own packages.
BORROW = f"echo {sysconfig.get_path('purelib')} > $(echo $VIRTUAL_ENV/lib/*/site-packages)/a.pth"


def copy_digits(user):
    shutil.copytree(REPO / "examples/digits", user.folder, dirs_exist_ok=True)
    (user.folder / "weights.npz").unlink(missing_ok=True)
    config = (user.folder / "onepod.toml").read_text().partition("[setup]")[0]
    user.write("onepod.toml", f"{config}[[setup.step]]\nrun = '{BORROW}'\n")
