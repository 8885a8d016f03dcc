import pytest

from tests.support.library import git, make_library
from tests.support.programs import eventually

CONFIG = """
[vars]
ref = ""
[[setup.repo]]
url = "{url}"
ref = "{{{{ref}}}}"
path = "~/my lib"
remotes = {{ upstream = "{upstream}" }}
editable = true
"""


@pytest.fixture
def library(tmp_path):
    return make_library(tmp_path / "tiny")


def versions(user):
    result = user.json("exec", "--", "python", "-Bc", "import tiny; print(tiny.__version__)")
    return [host["stdout"].strip() for host in result["hosts"]]


def test_copies_follow_worker_0_and_no_work_is_overwritten(user, library):
    user.write("onepod.toml", CONFIG.format(url=library, upstream=library))
    user("up", "pod", "--type", "v4-16")
    first, second = (user.emulator.host_home("pod", worker) / "my lib" for worker in (0, 1))
    assert versions(user) == ["main", "main"]
    assert git(second, "remote").split() == ["origin", "upstream"]
    for name in ("__pycache__/tiny.pyc", "tiny.egg-info/PKG-INFO"):
        (first / name).parent.mkdir(exist_ok=True)
        (first / name).touch()
    assert not user.json("setup")["changed"]

    user("setup", "--var", "ref=next")
    assert versions(user) == ["next", "next"]
    assert git(second, "status", "-sb") == "## next...origin/next"

    (first / "tiny.py").write_text("__version__ = 'draft'\n")
    (first / "notes.txt").write_text("new")
    user("setup", "--var", "ref=next", "--force")
    assert versions(user) == ["draft", "draft"]
    assert (second / "notes.txt").exists()
    assert "has uncommitted work, so it was not moved to main" in user("setup", code=1).stderr

    (second / "tiny.py").write_text("__version__ = 'mine'\n")
    (first / "notes.txt").unlink()
    assert "work of its own here" in user("setup", "--var", "ref=next", code=1).stderr
    assert versions(user) == ["draft", "mine"]
    git(second, "commit", "-am", "mine")
    assert "worker 1" in user("setup", "--var", "ref=next", code=1).stderr
    assert versions(user) == ["draft", "mine"]
    assert "no branch, tag or commit nope" in user("setup", "--var", "ref=nope", code=1).stderr


def test_a_private_repo_reaches_isolated_hosts_with_no_credential(user, library, tmp_path):
    url = "https://me:s3cret@127.0.0.1:9/tiny.git"
    # Only this machine's git has a way to it.
    (tmp_path / "gitconfig").write_text(f'[url "{library}"]\ninsteadOf = {url}\n')
    user.env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    user.write("onepod.toml", CONFIG.format(url=url, upstream="https://127.0.0.1:9/gone.git"))
    user.emulator.configure(hosts_isolated=True)
    stderr = user("up", "pod", "--type", "v4-16").stderr
    assert "The remote upstream is added but not fetched" in stderr
    assert "s3cret" not in stderr
    assert versions(user) == ["main", "main"]
    user("exec", "--", "! grep -r 's3c[r]et' ~/my* ~/.onepod")

    user.write("onepod.toml", "[[setup.repo]]\nurl = 'https://127.0.0.1:9/typo.git'")
    assert "neither worker 0 nor this machine can fetch" in user("setup", code=1).stderr


def test_a_later_attempt_gets_the_commit_of_the_first_though_the_branch_has_moved(user, library):
    user.write("onepod.toml", f"[[setup.repo]]\nurl = '{library}'\npath = '~/my lib'")
    user("up", "pod", "--type", "v4-8", "--spot")
    line = "cat ~/'my lib'/tiny.py; [ $ONEPOD_ATTEMPT = 2 ] || sleep 300"
    user("run", "--recover", "-d", "--", line)
    eventually(lambda: "main" in user("logs").stdout, 60)
    git(library, "merge", "next")
    user("emulator", "fault", "preempt", "pod")
    assert user("logs", "-f").stdout == "__version__ = 'main'\n" * 2
