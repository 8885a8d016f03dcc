"""What a command finds on an emulated host, through the real ssh client."""

import fcntl
import hashlib
import os
import random
import shlex
import signal
import socket
import struct
import subprocess
import sys
import termios
import zipfile
from pathlib import Path

import pytest

from onepod.agent import getuv
from tests.support.emulator import Key
from tests.support.programs import eventually, need


class Pod:
    def __init__(self, cloud, folder, **fields):
        cloud.configure(key_delay=0)
        self.key, self.pod_key = Key(folder / "key"), Key(folder / "pod_key")
        self.info = cloud.create(**fields)
        self.logins = cloud.provider.access(self.info, self.key.public, self.pod_key.public).logins
        self.first = self.logins[0]

    def output(self, line, worker=0):
        return self.key.output(self.logins[worker], line)


@pytest.fixture
def pod(cloud, tmp_path):
    return Pod(cloud, tmp_path, type="v4-16")


def alive(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_each_host_has_its_own_home_and_name(cloud, pod):
    for worker in (0, 1):
        folder, name = pod.output("pwd; hostname", worker).splitlines()
        assert Path(folder) == cloud.host_home("pod", worker)
        assert name.endswith(f"-w-{worker}")


def test_streams_and_the_exit_code_come_back_apart(pod):
    done = pod.key.run(pod.first, "cat; printf '\\377' >&2; exit 7", input=b"\0\xfe\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"\0\xfe\r\n", b"\xff")


def test_much_data_passes_whole_through_a_slow_reader(pod):
    data = random.Random(0).randbytes(24 << 20)
    done = pod.key.run(pod.first, "sleep 0.2; cat", input=data)
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()


def test_a_command_that_ignores_its_input_still_ends(pod):
    assert pod.key.run(pod.first, "echo hi", input=bytes(8 << 20)).stdout == b"hi\n"


def test_a_dropped_connection_closes_the_pipes(cloud, pod):
    command = [*pod.key.command(pod.first), "test -p /dev/stdin && echo pipe; cat; touch closed"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"pipe\n"
        ssh.kill()
        eventually((cloud.host_home("pod", 0) / "closed").exists)


def test_a_terminal_has_a_size_that_follows_the_clients(pod):
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    line = "trap 'stty size; exit 3' WINCH; stty size </dev/tty; while sleep 0.02; do :; done"
    command = [*pod.key.command(pod.first, "-tt"), line]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"24 80\r\n"
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        ssh.send_signal(signal.SIGWINCH)
        assert ssh.stdout.readline() == b"50 132\r\n"
    assert ssh.returncode == 3
    os.close(ours)
    os.close(theirs)


def test_ports_are_forwarded_to_loopback_only(pod):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = pod.key.command(pod.first, "-W", f"localhost:{server.getsockname()[1]}")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
            with server.accept()[0] as peer:
                peer.sendall(b"hello\n")
            assert ssh.stdout.readline() == b"hello\n"
    refused = subprocess.run(pod.key.command(pod.first, "-W", "host.invalid:80"), input=b"")
    assert refused.returncode == 255


def test_the_clients_ssh_agent_is_forwarded(pod):
    inner = shlex.join([*pod.key.command(pod.first, "-A"), "ssh-add -L"])
    line = f"ssh-add -q {shlex.quote(str(pod.key.path))} && {inner}"
    listed = subprocess.check_output([need("ssh-agent"), "sh", "-c", line], text=True)
    assert listed.strip() == pod.key.public


def test_sftp_starts_in_the_hosts_home(cloud, pod):
    _, *options, destination = pod.key.command(pod.first)
    options[options.index("-l") : options.index("-l") + 2] = [f"-oUser={pod.first.user}"]
    done = subprocess.run([need("sftp"), *options, "-b-", destination], input=b"mkdir made\n")
    if done.returncode == 255:
        pytest.skip("OpenSSH's sftp-server is not installed")
    assert (cloud.host_home("pod", 0) / "made").is_dir()


def test_hosts_reach_each_other_by_internal_address_unless_isolated(cloud, pod):
    hop = f"ssh -i {pod.pod_key.path} -oBatchMode=yes -oStrictHostKeyChecking=no"
    assert pod.output(f"{hop} {pod.info.hosts[1].address} hostname").endswith("-w-1")
    assert not pod.key.opens(pod.logins[1]._replace(destination=pod.info.hosts[1].address))
    cloud.configure(hosts_isolated=True)
    assert b"refused" in pod.key.run(pod.first, f"{hop} {pod.info.hosts[1].address} true").stderr


def test_authorized_keys_count_with_their_options(cloud, pod, tmp_path):
    other = Key(tmp_path / "other")
    assert not other.opens(pod.first)
    lines = f'# a comment\nnot a key\nrestrict,command="echo forced" {other.public}\n'
    (cloud.host_home("pod", 0) / ".ssh/authorized_keys").write_text(lines)
    assert other.output(pod.first, "echo free") == "forced"
    assert not other.opens(pod.logins[1])


def test_sudo_and_apt_record_and_change_nothing(cloud, pod, tmp_path):
    query = "dpkg-query -W -f='${Package} ${Status}\\n' ffmpeg"
    assert pod.key.run(pod.first, query).returncode == 1
    pod.output(f"sudo touch {tmp_path}/made; bash -lc 'sudo touch {tmp_path}/made'")
    pod.output("sudo -n env A=b apt-get -o DPkg::Lock::Timeout=60 install -y ffmpeg")
    assert pod.output(query) == "ffmpeg install ok installed"
    assert pod.key.run(pod.first, "sudo apt-get install no-such-thing").returncode == 100
    assert not (tmp_path / "made").exists()
    assert "install -y ffmpeg" in (cloud.host_home("pod", 0) / "../var/log/admin.log").read_text()


def test_python_is_a_bare_interpreter_and_uv_leaves_libtpu_out(pod, tmp_path):
    assert pod.output("python3 -c 'import sys; print(sys.prefix)'") == sys.base_prefix
    with zipfile.ZipFile(tmp_path / "wants-1-py3-none-any.whl", "w") as wheel:
        about = "Metadata-Version: 2.1\nName: wants\nVersion: 1\nRequires-Dist: libtpu==0.0.1\n"
        wheel.writestr("wants-1.dist-info/METADATA", about)
        wheel.writestr("wants-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("wants-1.dist-info/RECORD", "")
    pod.output(f"python3 {getuv.__file__} ./uv && ./uv venv -q env")
    pod.output(f"./uv pip install -q -p env --no-index {wheel.filename}")


def test_metadata_and_devices_describe_the_hosts_place(cloud, tmp_path):
    pod = Pod(cloud, tmp_path, type="v5e-16", slices=2)
    script = """import os, sys, urllib.request as u
url = f"http://{os.environ['GCE_METADATA_HOST']}/computeMetadata/v1/instance/attributes/"
for key in sys.argv[1:]:
    print(u.urlopen(u.Request(url + key, headers={"Metadata-Flavor": "Google"})).read().decode())
"""
    keys = "agent-worker-number worker-network-endpoints tpu-env"
    number, peers, *rest = pod.output(f"python3 -c {shlex.quote(script)} {keys}", 6).splitlines()
    assert number == "2"
    assert [p.split(":")[2] for p in peers.split(",")] == [h.address for h in pod.info.hosts[4:]]
    assert "MEGASCALE_SLICE_ID: '1'" in rest
    assert f"MEGASCALE_COORDINATOR_ADDRESS: '{pod.info.hosts[0].address}'" in rest
    chips = pod.output('cd "$ONEPOD_HOST_ROOT"; cat sys/bus/pci/devices/*/device; ls dev/vfio')
    assert chips.split() == ["0x0063"] * 4 + ["0", "1", "2", "3"]


def test_deleting_a_pod_ends_its_daemons_and_nothing_else(cloud, pod, tmp_path):
    (tmp_path / "b").mkdir()
    neighbour = Pod(cloud, tmp_path / "b", name="neighbour")
    script = """import subprocess as s
quiet = dict(stdin=s.DEVNULL, stdout=s.DEVNULL, stderr=s.DEVNULL, start_new_session=True)
print(s.Popen(["sh", "-c", "env -i sleep 600 & echo $! > child; wait"], **quiet).pid)
"""
    line = f"python3 -c {shlex.quote(script)}; until test -s child; do sleep 0.01; done; cat child"
    doomed, spared = pod.output(line).split(), neighbour.output(line).split()
    home = cloud.host_home("pod", 0)
    assert all(map(alive, doomed))
    cloud.provider.delete(pod.info.place)
    assert not any(map(alive, doomed))
    assert all(map(alive, spared))
    assert not home.parent.exists()
