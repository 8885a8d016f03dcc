"""What PAM and systemd-logind do on a host as sessions begin and end."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

PROFILE = """\
for file in "$ONEPOD_HOST_ROOT"/etc/profile.d/*.sh; do [ -r "$file" ] && . "$file"; done
unset file"""
LINGER = "var/lib/systemd/linger"
# A host has one HOME for all user names, and so one setting.
LOGINCTL = f"""\
file="$ONEPOD_HOST_ROOT/{LINGER}/user"
case "$*" in
*enable-linger*) true > "$file" ;;
*disable-linger*) rm -f "$file" ;;
*RemoveIPC*) echo RemoveIPC=yes ;;
*show-user*) echo UID=2001; [ -e "$file" ] && echo Linger=yes || echo Linger=no ;;
*) echo "the emulator's loginctl cannot do that" >&2; exit 1 ;;
esac"""


def pam_variables(root: Path) -> dict[str, str]:
    variables = {}
    with suppress(OSError):
        for line in (root / "etc/environment").read_text(errors="replace").splitlines():
            name, equals, value = line.strip().removeprefix("export ").partition("=")
            if equals and name.isidentifier():
                variables[name] = value.strip("\"'")
    return variables


def log_out(root: Path) -> None:
    """The user's last session has ended."""
    with suppress(OSError):  # the host is being deleted
        if not any((root / LINGER).iterdir()):
            shutil.rmtree(root / "dev/shm")
            (root / "dev/shm").mkdir()
