"""A small library in a git repository, which installs with no package index."""

import os
import subprocess

import pytest

from tests.support.programs import need

BACKEND = """
import os, zipfile

def build(folder, name, text):
    file, info = "tiny-1.0-py3-none-any.whl", "tiny-1.0.dist-info"
    with zipfile.ZipFile(os.path.join(folder, file), "w") as wheel:
        wheel.writestr(name, text)
        wheel.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0")
        wheel.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(info + "/RECORD", name + ",,\\n")
    return file

def build_editable(folder, *_, **__):
    return build(folder, "tiny.pth", os.getcwd())
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def git(folder, *words):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    argv = [need("git"), *identity, "-C", folder, *words]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def make_library(folder):
    """`tiny`, whose __version__ is the name of its branch: main or next."""
    folder.mkdir()
    git(folder, "init", "-b", "main")
    (folder / "backend.py").write_text(BACKEND)
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / ".gitignore").write_text("__pycache__\n")
    for branch in ("main", "next"):
        git(folder, "checkout", "-B", branch)
        (folder / "tiny.py").write_text(f"__version__ = {branch!r}\n")
        git(folder, "add", "-A")
        git(folder, "commit", "-m", branch)
    git(folder, "checkout", "main")
    return folder


def make_release(folder):
    """The same library as a wheel of the same number. Returns its file's name."""
    backend = {}
    exec(BACKEND, backend)
    return backend["build"](folder, "tiny.py", "__version__ = 'release'\n")


def need_fuse():
    need("sshfs")
    if not os.access("/dev/fuse", os.W_OK):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("FUSE is not available")
