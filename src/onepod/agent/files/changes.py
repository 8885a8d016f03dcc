"""Learns from the kernel which paths in a work folder were touched.

Without this, every sync would have to look at every file on every host.
"""

from __future__ import annotations

import ctypes
import os
import struct

_CHANGE = 0x002 | 0x004 | 0x008 | 0x040 | 0x080 | 0x200  # modify, attrib, close, moves, delete
_FOLDER_LEFT = 0x400 | 0x800 | 0x2000  # deleted, moved, unmounted
_OVERFLOW = 0x4000
_ONLY_REAL_FOLDERS = 0x1000000 | 0x2000000
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


class Changes:
    def __init__(self, root: str) -> None:
        self._descriptor = -1
        self._named_root = root
        self._root = os.path.realpath(root)
        self._root_status = os.stat(root)
        self._folders: dict[int, str] = {}
        if hasattr(_libc, "inotify_init1"):
            self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch("")

    def __del__(self) -> None:
        self.close()

    def watch(self, folder: str) -> None:
        if self._descriptor >= 0:
            path = os.fsencode(os.path.join(self._root, folder))
            mask = _CHANGE | _FOLDER_LEFT | _ONLY_REAL_FOLDERS
            number = _libc.inotify_add_watch(self._descriptor, path, mask)
            if number >= 0:
                self._folders[number] = folder + "/" if folder else ""
            elif os.path.isdir(path) and not os.path.islink(path):  # the kernel's limit
                self.close()

    def touched(self) -> set[str] | None:
        """The paths touched since the last call, or None if anything may have been."""
        # No event tells of a link that now points elsewhere, or a deleted folder still in use.
        if not os.path.samestat(os.stat(self._named_root), self._root_status):
            return None
        paths: set[str] = set()
        while self._descriptor >= 0:
            try:
                events = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return paths
            at = 0
            while at < len(events):
                number, mask, _, size = _EVENT.unpack_from(events, at)
                at += _EVENT.size + size
                if mask & (_FOLDER_LEFT | _OVERFLOW):
                    return None
                if size and number in self._folders:
                    name = os.fsdecode(events[at - size : at].rstrip(b"\0"))
                    paths.add(self._folders[number] + name)
        return None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
