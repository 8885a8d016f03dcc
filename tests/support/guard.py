"""Keeps the tests away from every address but loopback.

On Linux the tests run in a network namespace that has only loopback, so nothing that they start
can get out, and the kernel counts each attempt. Everywhere, an audit hook stops this process.
"""

import ctypes
import fcntl
import ipaddress
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

# Port 9 on loopback refuses at once, so a look for the metadata server ends here.
SWITCHES = {
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "GCE_METADATA_ROOT": "127.0.0.1:9",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "NO_GCE_CHECK": "true",
    "JAX_PLATFORMS": "cpu",
    "RAY_USAGE_STATS_ENABLED": "0",
    "UV_OFFLINE": "1",
}


def isolate():
    """Moves this process to a network of its own. Returns whether it is in one."""
    if sys.platform != "linux":
        return False
    unshare = ctypes.CDLL(None).unshare
    uid, gid = os.getuid(), os.getgid()
    if unshare(CLONE_NEWNET) != 0:
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            return [name for _, name in socket.if_nameindex()] == ["lo"]
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return True


def attempts_to_leave():
    """How often any process in this namespace has asked for an IPv4 route that is not there."""
    names, values = Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("OutNoRoutes")])


def refuse_other_addresses(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not is_loopback(host):
        raise RuntimeError(f"a test tried to reach {host!r}; only loopback is allowed")


def is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def clean_environment(home):
    """An empty HOME and gcloud config, and none of the user's cloud settings."""
    for name in list(os.environ):
        foreign = name.startswith(("ONEPOD_", "CLOUDSDK_", "GOOGLE_", "GCLOUD_", "XDG_", "TPU_"))
        personal = name in ("SSH_AUTH_SOCK", "KUBECONFIG") or name.lower().endswith("_proxy")
        if (foreign or personal) and not name.startswith("ONEPOD_TEST_"):
            del os.environ[name]
    os.environ.update(SWITCHES, HOME=str(home), CLOUDSDK_CONFIG=str(home / "gcloud"))
    # The project's own programs first, and a python3 that is no version manager's shim.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
