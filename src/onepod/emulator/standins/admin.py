"""sudo, apt-get and dpkg-query for an emulated host. They keep records and change nothing else."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

_UNKNOWN = "no-such-"  # a package whose name starts so does not exist


def sudo(arguments: list[str]) -> int:
    """Runs the other stand-ins, and nothing else."""
    if "journalctl" in arguments[:2]:  # which changes nothing, and so leaves no record
        print((_root() / "var/log/kernel.journal").read_text(encoding="utf-8"), end="")
        return 0
    _record("sudo", arguments)
    while arguments and (arguments[0] == "env" or re.match(r"-|\w+=", arguments[0])):
        arguments = arguments[2 if arguments[0] in ("-u", "-g") else 1 :]
    name = os.path.basename(arguments[0]) if arguments else ""
    if name in ("blkid", "mount", "umount"):
        program = str(Path(__file__).with_name("mounting.py"))
        os.execv(sys.executable, [sys.executable, "-IS", program, name, *arguments[1:]])
    return _PROGRAMS[name](arguments[1:]) if name in _PROGRAMS else 0


def apt_get(arguments: list[str]) -> int:
    _record("apt-get", arguments)
    verb, *wanted = _operands(arguments, ("-o", "-t", "-c")) or [""]
    versions = {name: version or "1.0" for name, _, version in (w.partition("=") for w in wanted)}
    if verb == "install":
        for name in versions:
            if name.startswith(_UNKNOWN):
                print(f"E: Unable to locate package {name}", file=sys.stderr)
                return 100
        for name, version in versions.items():
            _entry(name).write_text(version)
            print(f"Setting up {name} (recorded by the emulator, not installed) ...")
        if {"docker.io", "podman"} & set(versions) and (_root() / "etc/bare").exists():
            _reveal_engines()
    elif verb in ("remove", "purge"):
        for name in versions:
            _entry(name).unlink(missing_ok=True)
    return 0


def _reveal_engines() -> None:
    """Those of this machine, which a bare host does not have on its PATH."""
    programs = Path((_root() / "etc/bare").read_text().strip())
    for name in ("docker", "podman"):
        if not os.path.lexists(link := _root() / "usr/local/bin" / name):
            link.symlink_to(programs / f".{name}")


def dpkg_query(arguments: list[str]) -> int:
    template = "${Package}\t${Version}\n"
    if {"-s", "--status"} & set(arguments):
        template = "Package: ${Package}\nStatus: ${Status}\nVersion: ${Version}\n"
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if match := re.fullmatch(r"(?:-W?f|--showformat)=?(.*)", argument, re.DOTALL):
            template = (match[1] or following).replace("\\n", "\n").replace("\\t", "\t")
    names = _operands(arguments, ("-f", "-Wf", "--showformat"))
    status = 0
    for name in names or sorted(os.listdir(_root() / "var/lib/packages")):
        if _entry(name).exists():
            print(_fill(template, name), end="")
        else:
            print(f"dpkg-query: no packages found matching {name}", file=sys.stderr)
            status = 1
    return status


def _fill(template: str, name: str) -> str:
    fields = {
        "Package": name,
        "binary:Package": name,
        "Version": _entry(name).read_text(),
        "Status": "install ok installed",
        "db:Status-Status": "installed",
        "db:Status-Abbrev": "ii ",
    }
    return re.sub(r"\$\{([^}]*)\}", lambda field: fields.get(field[1], ""), template)


def _operands(arguments: list[str], with_value: tuple[str, ...]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if word[:1] != "-" and before not in with_value]


def _root() -> Path:
    return Path(os.environ["ONEPOD_HOST_ROOT"])


def _entry(package: str) -> Path:
    return _root() / "var/lib/packages" / package.replace("/", "_")


def _record(program: str, arguments: list[str]) -> None:
    with open(_root() / "var/log/admin.log", "a") as log:
        print(shlex.join([program, *arguments]), file=log)


_PROGRAMS = {"sudo": sudo, "apt-get": apt_get, "apt": apt_get, "dpkg-query": dpkg_query}

if __name__ == "__main__":
    sys.exit(_PROGRAMS[sys.argv[1]](sys.argv[2:]))
