"""The command line: parse, call, render."""

from __future__ import annotations

import gc as collector  # the name gc is a command's here
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onepod.cli.parsing import COMMANDS, parse
from onepod.cli.render.terminal import Terminal
from onepod.model.errors import OnepodError, UsageError

if TYPE_CHECKING:
    from argparse import Namespace

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None, parsed: Namespace | None = None) -> int:
    terminal = parsed.terminal if parsed else Terminal()
    failure = 1
    try:
        with terminal:
            args = parsed or parse(sys.argv[1:] if argv is None else argv, terminal)
            collector.freeze()
            collector.enable()
            failure = COMMANDS[args.name_of_command].failure
            code: int = args.handler(args)
            sys.stdout.flush()
            return code
    except OnepodError as error:
        terminal.say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else failure
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
        return _PIPE_CLOSED
    except OSError as error:
        if terminal.verbose:
            raise
        where = f": {error.filename}" if error.filename else ""
        terminal.say(f"error: {error.strerror or error}{where}")
        return failure
