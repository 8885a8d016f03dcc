"""A running host: it puts the files, the metadata server and the SSH server together."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from onepod.emulator import web
from onepod.emulator.host import environment, files, metadata
from onepod.emulator.host.identity import Identity
from onepod.emulator.host.remains import remove_hosts
from onepod.emulator.host.runtime import Runtime
from onepod.emulator.host.sshd import Sshd
from onepod.emulator.layout import Layout


class Machine:
    def __init__(
        self, me: Identity, node_metadata: Mapping[str, str], cloud_keys: Callable[[str], list[str]]
    ) -> None:
        self.me = me
        self.sshd: Sshd | None = None
        self.runtime: Runtime | None = None
        self.notices: dict[str, str] = {}  # metadata values that announce its end
        self.is_on = True
        self._node_metadata = node_metadata
        self._cloud_keys = cloud_keys
        self._metadata_server: web.Server | None = None

    async def boot(self, layout: Layout) -> tuple[int, int]:
        """Returns its SSH ports: for the outside, and for other hosts."""
        if self.sshd is None:  # after that it has a disk and a host key
            files.create(self.me, layout)
        self.is_on = True
        self._metadata_server = await web.serve(
            lambda request: metadata.answer(self.me, self._node_metadata, self.notices, request)
        )
        self.runtime = runtime = Runtime(self.me)
        variables = environment.build(self.me, layout, self._metadata_server.address, runtime.port)
        self.sshd = self.sshd or Sshd(self.me.root, variables, self._authorized_keys)
        self.sshd.environment = variables
        return await self.sshd.listen()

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
        return own.splitlines() + self._cloud_keys(user)


async def destroy(machines: Sequence[Machine]) -> None:
    """Many at once, because each search for their processes reads the whole process table."""
    for machine in machines:
        machine.unplug()
    sessions = [pid for machine in machines if machine.sshd for pid in machine.sshd.running]
    await asyncio.to_thread(remove_hosts, [machine.me.root for machine in machines], sessions)
