"""A running host: it puts the files, the metadata server and the SSH server together."""

from __future__ import annotations

import asyncio
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from onepod.base.threads import spawn
from onepod.emulator import web
from onepod.emulator.host import environment, files, guest, metadata, systemd
from onepod.emulator.host.identity import Identity
from onepod.emulator.host.remains import remove_hosts
from onepod.emulator.host.runtime import Runtime
from onepod.emulator.host.sshd import Sshd
from onepod.emulator.layout import Layout


class Machine:
    def __init__(
        self,
        me: Identity,
        metadata: Mapping[str, str],
        cloud_keys: Callable[[Machine, str], list[str]],
    ) -> None:
        self.me = me
        self.sshd: Sshd | None = None
        self.runtime: Runtime | None = None
        self.notices: dict[str, str] = {}  # metadata values that announce its end
        self.is_on = True
        self.metadata = metadata
        self.attributes: dict[str, str] = {}  # its guest attributes, by NAMESPACE/KEY
        self.keyring = guest.Keyring()
        self._cloud_keys = cloud_keys
        self._metadata_server: web.Server | None = None

    async def boot(self, layout: Layout) -> tuple[int, int]:
        """Returns its SSH ports: for the outside, and for other hosts."""
        if self.sshd is None:  # after that it has a disk and a host key
            files.create(self.me, layout)
        files.forget_mounts(self.me)
        self.is_on = True
        self._metadata_server = await web.serve(
            lambda request: metadata.answer(
                self.me, self.metadata, self.notices, self.attributes, request
            )
        )
        self.runtime = runtime = Runtime(self.me)
        variables = environment.build(self.me, layout, self._metadata_server.address, runtime.port)
        self.sshd = self.sshd or Sshd(self.me.root, variables, self._authorized_keys)
        self.sshd.environment = variables
        await systemd.boot(self.me.root, variables)
        return await self.sshd.listen()

    async def start_up(self, delay: float) -> None:
        """What the guest agent of a Compute Engine VM does once the VM is RUNNING."""
        await asyncio.sleep(delay)
        if not (self.is_on and self.sshd):
            return
        if guest.has_attributes(self.metadata):
            kind, key = self.sshd.host_key.split()
            self.attributes[f"hostkeys/{kind}"] = key
        if script := self.metadata.get("startup-script"):
            with suppress(OSError), open(self.me.root / "var/log/startup.log", "ab") as log:
                (path := self.me.root / "run/startup-script").write_text(script)
                path.chmod(0o700)
                process = subprocess.Popen(
                    ["bash", "-c", '"$0"', path],
                    cwd=self.me.root,
                    env=self.sshd.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                spawn(process.wait)

    def unplug(self) -> None:
        self.is_on = False
        if self._metadata_server:
            self._metadata_server.close()
        if self.sshd:
            self.sshd.close()
        if self.runtime:
            self.runtime.close()

    def _authorized_keys(self, user: str) -> list[str]:
        own = ""
        with suppress(OSError):
            own = (self.me.home / ".ssh/authorized_keys").read_text(errors="replace")
        return own.splitlines() + self._cloud_keys(self, user)


async def destroy(machines: Sequence[Machine]) -> None:
    """Many at once, because each search for their processes reads the whole process table."""
    for machine in machines:
        machine.unplug()
    sessions = [pid for machine in machines if machine.sshd for pid in machine.sshd.running]
    await asyncio.to_thread(remove_hosts, [machine.me.root for machine in machines], sessions)
