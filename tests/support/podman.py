"""A user whose emulated hosts have rootless Podman, and a small image made of this machine's files.

Root's Podman manages the machine's cgroups, so under root all of onepod runs as nobody.
"""

import os
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.cli import ONEPOD, User
from tests.support.programs import REPO, need

_PROGRAMS = ("bash", "cat", "env", "sleep", "stty", "touch")
# Hosts' own settings: one user id, no overlay, and runc, since crun refuses hybrid cgroups.
STEP = r"""
[[setup.step]]
name = "build"
run = '''
mkdir -p ~/.config/containers && cd ~/.config/containers
printf '[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\n' >containers.conf
printf 'events_logger="none"\n' >>containers.conf
printf '[storage]\ndriver="vfs"\nrunroot="%s"\n' $TMPDIR/run >storage.conf
printf '[storage.options.vfs]\nignore_chown_errors="true"\n' >>storage.conf
podman image exists small ||
  podman import -q -c ENV=PATH=/image/bin -c ENTRYPOINT=/absent "$ROOT_FILES" small
'''
"""


@contextmanager
def podman_user():
    need("podman"), need("runc")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        _pack_image(folder / "root.tar")
        own = {"HOME": name, "ONEPOD_HOME": f"{name}/state", "ONEPOD_EMULATE": "1"}
        user = User(folder / "project", {**os.environ, **own, "ROOT_FILES": f"{name}/root.tar"})
        user.program = _as_nobody(folder) if os.getuid() == 0 else ONEPOD
        user.env["PATH"] = "/usr/bin:/bin"
        try:
            yield user
        finally:
            user("emulator", "stop")


def _pack_image(path):
    with tarfile.open(path, "w", dereference=True) as tar:
        libraries = set()
        for name in _PROGRAMS:
            tar.add(need(name), f"image/bin/{name}")
            libraries.update(re.findall(r"/\S+", subprocess.getoutput(f"ldd {need(name)}")))
        for library in libraries:
            tar.add(library)


def _as_nobody(folder):
    """A program that is onepod, with a Python and code that nobody may read."""
    python = need("/usr/bin/python{}.{}".format(*sys.version_info))
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    [site] = folder.glob("venv/lib/*/site-packages")
    shutil.copytree(REPO / "src/onepod", site / "onepod")
    packages = Path(sysconfig.get_path("purelib")).resolve()
    nobody = pwd.getpwnam("nobody")
    subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", folder], check=True)
    if not all(parent.stat().st_mode & 1 for parent in packages.parents):
        link_or_copy = 'cp -al "$0" "$1" 2>/dev/null || cp -anT "$0" "$1"'
        subprocess.run(["sh", "-c", link_or_copy, packages, folder / "packages"], check=True)
        packages = folder / "packages"
    (site / "packages.pth").write_text(f"{packages}\n")
    program = folder / "onepod"
    drop = f"setpriv --reuid {nobody.pw_uid} --regid {nobody.pw_gid} --clear-groups"
    program.write_text(f'#!/bin/sh\nexec {drop} {folder}/venv/bin/python -m onepod "$@"\n')
    program.chmod(0o755)
    return str(program)
