"""examples/research, as it is, on its 16 hosts."""

import os
import shutil
import signal
from pathlib import Path

from tests.support.library import make_library, make_release, need_fuse
from tests.support.programs import REPO, eventually
from tests.support.sshd import processes_with


def test_one_file_prepares_sixteen_hosts_for_work_on_a_library(user, tmp_path):
    need_fuse()
    shutil.copytree(REPO / "examples/research", user.folder, dirs_exist_ok=True)
    library = make_library(tmp_path / "tiny")
    (tmp_path / "gitconfig").write_text("[user]\nname = Ada O'Lace\nemail = ada@example.com\n")
    user.env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    package = f"./{make_release(user.folder)}"
    ours = [f"--var=url={library}", f"--var=upstream={library}", f"--var=package={package}"]
    ours.append("--var=jax=")

    def check():
        return user("exec", "-b", "--", "python", "-B", "check.py", "tiny").stdout

    user("up", *ours, "--var=lib=source")
    assert check() == "--- 0-15 (16) ---\n16 hosts as 4,4,1\ntiny main from ~/lib/tiny.py\n"
    assert user("exec", "-w9", "--", "git config user.name").stdout == "Ada O'Lace\n"
    assert user("exec", "-w3", "--", "ssh worker-12 hostname").stdout.endswith("-w-12\n")
    assert not user.json("setup", *ours, "--var=lib=source")["changed"]

    user("exec", "-w0", "--", "sed -i s/main/edit/ ~/lib/tiny.py")
    mounted = user.emulator.host_home("research", 5) / "lib"
    for pid in processes_with("cmdline", mounted):  # as a restart would
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not os.path.ismount(mounted))
    assert check() == "--- 0-15 (16) ---\n16 hosts as 4,4,1\ntiny edit from ~/lib/tiny.py\n"

    user("setup", *ours)
    assert check().startswith("--- 0-15 (16) ---\n16 hosts as 4,4,1\ntiny release from ~/.onepod")
    assert os.listdir(mounted) == []
    assert "edit" in user("exec", "-w0", "--", "cat ~/lib/tiny.py").stdout

    user("setup", *ours, "--var=lib=source")
    user("down", "research")
    assert str(mounted) not in Path("/proc/self/mounts").read_text()
