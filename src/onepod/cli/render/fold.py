"""Shows equal output once, under the workers that gave it, so that the odd host stands out."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence

from onepod.cli.render.terminal import Terminal
from onepod.model.errors import OnepodError
from onepod.model.jobs import OnOutput
from onepod.model.workers import format_workers


@contextlib.contextmanager
def folding(terminal: Terminal, workers: Sequence[int]) -> Iterator[OnOutput]:
    """Collects output, and shows it at the end. After Ctrl-C it shows what there is."""
    pieces: dict[int, dict[int, list[bytes]]] = {n: {w: [] for w in workers} for n in (1, 2)}
    try:
        yield lambda worker, stream, data: pieces[stream][worker].append(data)
    except OnepodError:
        pieces.clear()
        raise
    finally:
        terminal.clear()
        for stream, outputs in pieces.items():
            screen = (sys.stdout if stream == 1 else sys.stderr).buffer
            screen.write(fold({w: b"".join(parts) for w, parts in outputs.items()}, stream == 1))
            screen.flush()


def fold(outputs: Mapping[int, bytes], name_silent: bool = True) -> bytes:
    """The largest group comes first, which leaves the odd ones next to the prompt."""
    groups: dict[bytes, list[int]] = {}
    for worker, output in outputs.items():
        groups.setdefault(output, []).append(worker)
    if not name_silent or len(groups) == 1:
        groups.pop(b"", None)
    shown = []
    for output, workers in sorted(groups.items(), key=lambda group: -len(group[1])):
        shown.append(f"--- {format_workers(workers)} ({len(workers)}) ---\n".encode())
        shown.append(output if output.endswith(b"\n") else (output or b"(no output)") + b"\n")
    return b"".join(shown)
