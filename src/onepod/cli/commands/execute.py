"""onepod exec"""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from onepod.api.pod import Pod
from onepod.cli import common
from onepod.cli.common import Args, Parser
from onepod.hosts.execute import TIMED_OUT, ExecResult
from onepod.link.failures import name_workers

if TYPE_CHECKING:
    from onepod.model.jobs import OnOutput


def add_exec(parser: Parser) -> None:
    common.add_pod(parser)
    common.add_workers(parser)
    parser.add_argument("-n", "--no-stdin", action="store_true", help="do not pass piped input on")
    text = "wait for all, then show equal output once, under its workers"
    parser.add_argument("-b", "--fold", action="store_true", help=text)
    common.add_json(parser)
    common.add_command(parser)


def do_exec(args: Args) -> int:
    command, env = common.command_of(args), common.pairs(args.env, "-e")
    session = common.session_of(args)
    several = len(session.select(args.workers)) > 1
    with _output(args, session.select(args.workers)) as on_output:
        result = Pod(session).exec(
            command,
            workers=args.workers,
            env=env,
            timeout=args.timeout,
            on_output=on_output,
            stdin=0 if not args.no_stdin and _is_piped() else None,
        )
    args.terminal.finish_output()
    if args.json:
        hosts = [host._asdict() for host in result.hosts]
        common.print_json(args, {"ok": result.ok, "exit_code": result.exit_code, "hosts": hosts})
    else:
        _report_failures(args, result, several)
    return result.exit_code


def _output(args: Args, workers: Sequence[int]) -> AbstractContextManager[OnOutput | None]:
    if args.json:
        return nullcontext()
    if args.fold:
        from onepod.cli.render.fold import folding

        return folding(args.terminal, workers)
    return nullcontext(args.terminal.show_output(len(workers) > 1).write)


def _is_piped() -> bool:
    try:
        return not stat.S_ISCHR(os.fstat(0).st_mode)
    except OSError:
        return False


def _report_failures(args: Args, result: ExecResult, several: bool) -> None:
    causes: dict[str, list[int]] = {}
    for host in result.hosts:
        if host.error:
            causes.setdefault(host.error, []).append(host.worker)
        elif host.exit_code == TIMED_OUT and args.timeout:
            causes.setdefault(f"timed out after {args.timeout}", []).append(host.worker)
        elif host.exit_code and several:
            causes.setdefault(f"exit code {host.exit_code}", []).append(host.worker)
    for cause, workers in causes.items():
        args.terminal.say(f"{name_workers(workers)}: {cause}")
