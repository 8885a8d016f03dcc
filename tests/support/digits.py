"""The digits example, made to run with no package index."""

import shutil
import sysconfig
import zipfile

from tests.support.programs import REPO

# The tests have no package index, so hosts borrow the tests' own packages.
BORROW = f"echo {sysconfig.get_path('purelib')} > $(echo $VIRTUAL_ENV/lib/*/site-packages)/a.pth"


def copy_digits(user):
    shutil.copytree(REPO / "examples/digits", user.folder, dirs_exist_ok=True)
    (user.folder / "weights.npz").unlink(missing_ok=True)
    config = (user.folder / "onepod.toml").read_text().partition("[setup]")[0]
    user.write("onepod.toml", f"{config}[[setup.step]]\nrun = '{BORROW}'\n")


def lend_jax(folder, monkeypatch):
    """On emulators started after this, `jax` installs as a pointer to the tests' own packages."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "jax-0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lent.pth", sysconfig.get_path("purelib"))
        wheel.writestr("jax-0.dist-info/METADATA", "Metadata-Version: 2.1\nName: jax\nVersion: 0\n")
        wheel.writestr("jax-0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("jax-0.dist-info/RECORD", "")
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
