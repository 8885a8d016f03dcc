"""Has JAX compile where a program from its persistent cache would crash or mislead."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any


def install(record: str) -> None:
    """Once JAX has been imported. A JAX that is built otherwise is left as it is."""
    cache = sys.modules.get("jax._src.compilation_cache")
    if not (read := getattr(cache, "get_executable_and_time", None)):
        return
    config, is_profiled = sys.modules["jax"].config, os.path.isdir(f"{record}/profile")

    def read_if_sound(key: str, options: Any, backend: Any, *rest: Any, **more: Any) -> Any:
        _share_maxtexts(config.jax_compilation_cache_dir)
        has_lines = getattr(config, "jax_compilation_cache_include_metadata_in_key", False)
        # On v6e a program without the first device runs when compiled, and halts a core when read.
        may_halt = bool(rest) and backend.devices()[0] not in list(rest[0])
        if may_halt or _dumps(options) or (is_profiled and not has_lines):
            return None, None
        return read(key, options, backend, *rest, **more)

    vars(cache)["get_executable_and_time"] = read_if_sound


def _dumps(options: Any) -> bool:
    """Only the compiler writes dumps, and their flags are not in an entry's key."""
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    return "dump_to" in str([flags, getattr(options, "env_option_overrides", None)])


def _share_maxtexts(folder: str | None) -> None:
    """MaxText and MaxDiffusion choose this folder whatever the variable says."""
    if folder == os.path.expanduser("~/jax_cache") and not os.path.lexists(folder):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.expanduser("~/.onepod/caches/jax"), exist_ok=True)
            os.symlink(".onepod/caches/jax", folder)
