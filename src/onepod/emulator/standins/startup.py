"""Every Python on an emulated host loads this as `sitecustomize`. It keeps tools on loopback.

JAX's collectives on CPU listen wherever the machine's name resolves to, which may be a public
interface or nowhere, and no variable changes that. Ray looks for a public route to learn its own
address even when it has been told it.
"""

from __future__ import annotations

import os
import sys


class _LoopbackCollectives:
    """An import hook that finds nothing. It only waits until jaxlib has been loaded."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "jax._src.xla_bridge":
            return
        import functools

        for extension in ("jaxlib._jax", "jaxlib.xla_extension"):
            names = getattr(sys.modules.get(extension), "__dict__", {})
            if make := names.get("make_gloo_tcp_collectives"):
                names["make_gloo_tcp_collectives"] = functools.partial(make, hostname="127.0.0.1")


class _ShuffledRanks:
    """Another, for the fault. As on a TPU, the coordinator still knows hosts by worker number."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        fault = os.path.join(os.environ.get("ONEPOD_HOST_ROOT", ""), "etc/shuffled-ranks")
        if name != "jax._src.xla_bridge" or not os.path.exists(fault):
            return
        names = getattr(sys.modules.get("jaxlib.xla_client"), "__dict__", {})
        if make := names.get("make_cpu_client"):
            names["make_cpu_client"] = lambda *args, node_id=0, num_nodes=1, **more: make(
                *args, node_id=(node_id + 1) % num_nodes, num_nodes=num_nodes, **more
            )


class _NoPublicRoute:
    """Another. As Ray loads, it replaces the function that looks with the host's own address."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not name.startswith("ray."):
            return
        hosts = os.environ.get("ONEPOD_HOSTS", "127.0.0.1").split(",")
        own = hosts[int(os.environ.get("ONEPOD_WORKER", 0)) % len(hosts)]
        for module in ("ray._raylet", "ray._common.network_utils", "ray._private.services"):
            names = getattr(sys.modules.get(module), "__dict__", {})
            if "node_ip_address_from_perspective" in names:
                names["node_ip_address_from_perspective"] = lambda address=None: own


class _NoPip:
    """Another. Outside a virtual environment, a bare host's Python has neither of these."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        is_system = name in ("pip", "ensurepip") and sys.prefix == sys.base_prefix
        if is_system and os.path.exists(f"{os.environ.get('ONEPOD_HOST_ROOT')}/etc/bare"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _allow_tracing() -> None:
    """A real host reads a job's stacks through sudo, which an emulated one does not have."""
    scope = "/proc/sys/kernel/yama/ptrace_scope"
    if "ONEPOD_JOB" in os.environ and os.path.exists(scope) and os.getuid():
        import ctypes

        set_ptracer, anyone = 0x59616D61, ctypes.c_ulong(-1)  # of the same user
        ctypes.CDLL(None).prctl(set_ptracer, anyone, 0, 0, 0)


def _feel_the_full_disk() -> None:
    """The fault is a limit on the size of files, whose error is not that of a full disk."""
    root = os.environ.get("ONEPOD_HOST_ROOT", "")

    def refuse(event: str, args: tuple[object, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and int(str(args[2])) & os.O_CREAT:
            path = os.path.realpath(str(args[0]))
            if path.startswith(os.path.realpath(root)) and os.path.exists(syslog):
                raise OSError(28, os.strerror(28), args[0])

    if "ONEPOD_JOB" in os.environ and os.path.exists(syslog := f"{root}/var/log/syslog"):
        sys.addaudithook(refuse)


def _see_only_own_chips() -> None:
    """As libtpu has it. A program that sets the variable itself does so too late."""
    chips, each = os.environ.get("TPU_VISIBLE_CHIPS"), os.environ.get("ONEPOD_EMULATED_CORES")
    if chips and each:
        os.environ["JAX_NUM_CPU_DEVICES"] = str(len(chips.split(",")) * int(each))


def _run_the_hidden_one() -> None:
    """Some builds of Python, such as Homebrew's, need their own sitecustomize."""
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if os.path.isfile(path) and not os.path.samefile(path, __file__):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": __name__, "__file__": path})
            return


if __name__ == "sitecustomize" and not hasattr(sys, "onepod_emulated_host"):
    vars(sys)["onepod_emulated_host"] = True
    sys.meta_path[:0] = [_LoopbackCollectives(), _ShuffledRanks(), _NoPublicRoute(), _NoPip()]
    _see_only_own_chips()
    _allow_tracing()
    _feel_the_full_disk()
    _run_the_hidden_one()
