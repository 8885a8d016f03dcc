"""What a real host does to jobs: logouts, login profiles, and chips that are slow to come free."""

import os
import resource
import sys

import pytest

from tests.support.programs import eventually

LINGER = "var/lib/systemd/linger/user"


@pytest.fixture
def root(user):
    """Of the one host of a pod whose chips are vfio groups."""
    user("up", "pod", "--type", "v6e-4")
    return user.emulator.host_home("pod", 0).parent


def codes(user, *words):
    return {finding["code"] for finding in user.json("doctor", *words)["findings"]}


# Assumes: logind removes a normal user's shared memory after their last session, unless they
# linger. Source: systemd's `logind-user.c`.
def test_shared_memory_outlives_a_logout_and_doctor_sees_when_it_would_not(user, root):
    def log_out():
        user("emulator", "fault", "cut-link", "pod", "0")
        user("exec", "--", "true")

    eventually((root / LINGER).exists)
    user("run", "-d", "--", "touch $ONEPOD_HOST_ROOT/dev/shm/sem.loader; sleep 600")
    eventually((semaphore := root / "dev/shm/sem.loader").exists)
    log_out()
    assert semaphore.exists()
    assert "shm-removed" not in codes(user)

    user("exec", "--", "loginctl disable-linger")
    log_out()
    assert not semaphore.exists()
    assert "shm-removed" in codes(user)
    assert "shm-removed" not in codes(user, "--fix")
    assert (root / LINGER).exists()


def test_commands_get_what_a_login_shell_has(user, root):
    user("run", "--", "true")  # the job monitor is older than the profiles
    (root / "etc/environment").write_text('# note\nA="two $words"\nB=system\n')
    (root / "etc/profile.d/site.sh").write_text(
        "echo Welcome; echo oops >&2; read -r answer; sleep 600 &\n"
        "export B=$B+site C='line\nline' PATH=/opt/site/bin:$PATH; ulimit -Sc 7\n"
    )
    with open(root / "home/.profile", "a") as file:
        file.write("export D=mine; echo read >> ~/reads\n")
    line = 'echo "$A|$B|$C|$D"; ulimit -Sc; echo $PATH | cut -d: -f2'
    core = resource.getrlimit(resource.RLIMIT_CORE)
    for command in ("run", "exec"):
        done = user(command, "-e", "D=given", "--", line)
        values, _, rest = done.stdout.partition("|given\n")
        assert values == "two $words|system+site|line\nline"
        assert rest.split()[1] == "/opt/site/bin"  # behind the project's Python
        assert rest.split()[0] == "7" or core[0] != 0 or core[1] == 0
        assert "oops" not in done.stderr
    assert (root / "home/reads").read_text() == "read\n"


def test_a_step_of_set_up_changes_what_later_steps_and_jobs_get(user, root):
    (root / "etc/profile.d/tool.sh").write_text(". ~/tool.env\n")
    steps = ("echo export TOOL=1 > ~/tool.env", "test $TOOL = 1; echo export TOOL=2 > ~/tool.env")
    user.write("onepod.toml", "".join(f"[[setup.step]]\nrun = '{step}'\n" for step in steps))
    user("setup")
    assert user("run", "--", "echo $TOOL").stdout == "2\n"


def test_a_profile_that_replaces_path_loses_nothing_from_it(user, root):
    (root / "home/.bash_profile").write_text("PATH=/opt/first:/usr/bin:/opt/last\n")
    path = user("exec", "--", "echo $PATH; command -v sudo").stdout.splitlines()
    assert path[0].split(":")[1] == "/opt/first"
    assert "/opt/last" in path[0].split(":")
    assert path[1].endswith("/emulator/bin/sudo")


@pytest.mark.parametrize(
    ("line", "why"), [("sleep 600", "did not finish in 6 seconds"), ("exit", "ended the shell")]
)
def test_a_broken_profile_costs_a_warning_and_not_the_job(user, root, line, why):
    (root / "etc/environment").write_text("A=kept\n")
    (root / "home/.bash_profile").write_text(f"{line}\n")
    done = user("run", "--", "echo $A")
    assert done.stdout == "kept\n"
    assert why in done.stderr
    assert "login-profile" in codes(user)
    (root / "home/.bash_profile").unlink()
    assert "login-profile" not in codes(user)


# Assumes: Opening a vfio group fails while it is in use, which can outlast a job by seconds.
# Source: Linux's `vfio_group_fops_open`; reports for the seconds.
@pytest.mark.skipif(sys.platform != "linux", reason="the fault needs file leases")
def test_a_job_waits_until_the_last_ones_chips_are_free(user, root):
    user("emulator", "fault", "slow-release", "pod", "4")
    take = "import os, sys; os.open(sys.argv[1], os.O_RDWR | os.O_NONBLOCK); print('mine')"
    take_chip = ("--", "python3", "-c", take, root / "dev/vfio/3")
    user("run", "--", 'until [ -e "$ONEPOD_HOST_ROOT/proc/$$" ]; do sleep 0.05; done')
    eventually(lambda: not any(root.glob("proc/[0-9]*")))  # the emulator has seen it end
    with pytest.raises(BlockingIOError):
        os.open(root / "dev/vfio/3", os.O_RDWR | os.O_NONBLOCK)
    user("emulator", "fault", "slow-release", "pod", "0")  # or the next job holds them too
    assert user("run", *take_chip).stdout == "mine\n"


@pytest.mark.parametrize("code", [0, 3])
def test_a_holder_of_chips_that_is_left_gets_its_grace_unless_the_job_failed(user, root, code):
    user.write(
        "job.sh",
        "(exec 3< $ONEPOD_HOST_ROOT/dev/vfio/0; trap '' TERM; touch ~/holds\n"
        " until [ -e ~/go ]; do sleep 0.05; done; sleep 2; touch ~/clean) &\n"
        "until [ -e ~/holds ]; do sleep 0.05; done; touch ~/go\n",
    )
    user("run", "--", f"bash job.sh; exit {code}", code=code)
    assert (root / "home/clean").exists() == (code == 0)


def test_tmpdir_holds_a_unix_socket_and_goes_with_the_host(user, root):
    bind = "import os, socket; socket.socket(1).bind(os.environ['TMPDIR'] + '/' + 'x' * 70)"
    user("exec", "--", "python3", "-c", bind)
    assert (root / "tmp" / ("x" * 70)).is_socket()
    tmpdir = user("exec", "--", "echo $TMPDIR").stdout.strip()
    user("down", "pod")
    assert not os.path.lexists(tmpdir)
