"""onepod stack, debug and profile"""

from __future__ import annotations

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import webbrowser
from importlib.util import find_spec

from onepod.base.polling import polls
from onepod.base.signals import caught
from onepod.base.sockets import free_ports
from onepod.cli import common
from onepod.cli.commands.jobs import add_job, find_job
from onepod.cli.common import Args, Parser
from onepod.jobs.debug.stacks import collect
from onepod.model.errors import OnepodError
from onepod.protocol import stacks

_XPROF_SECONDS = 120


def add_stack(parser: Parser) -> None:
    add_job(parser)
    parser.add_argument("--native", action="store_true", help="also show C and C++ frames")


def do_stack(args: Args) -> int:
    job = find_job(args)
    args.terminal.waiting(f"reading the stacks of job {job.id}")
    hosts = collect(job, args.native)
    where, odd = stacks.headline(hosts)
    if args.json:
        groups = [
            {"workers": workers, "frames": [frame._asdict() for frame in frames]}
            for workers, frames in stacks.fold(hosts)
        ]
        common.print_json(args, {"id": job.id, "groups": groups, "odd_worker": odd})
    else:
        args.terminal.clear()
        print(*stacks.report(hosts), "", where, sep="\n")
    return 0


def add_debug(parser: Parser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="an id or name (default: the latest)")
    common.add_pod(parser)
    text = "the hosts to talk to at first (default: the lowest that is stopped)"
    parser.add_argument("-w", "--workers", "--worker", metavar="SEL", help=text)


def do_debug(args: Args) -> int:
    from onepod.cli.debugger.console import attach

    return attach(args.terminal, find_job(args), args.workers)


def add_profile(parser: Parser) -> None:
    add_job(parser)
    add = parser.add_argument
    add("--seconds", type=float, default=5, metavar="N", help="how long to trace (default: 5)")
    add("--dest", default="", metavar="DIR", help="where to keep it (default: in ONEPOD_HOME)")
    add("--port", type=int, help="of the program's own profiler server (default: 9999 or 9012)")
    add("--no-open", action="store_true", help="only save the trace")


def do_profile(args: Args) -> int:
    job = find_job(args)
    folder = job.profile(args.seconds, args.dest, port=args.port)
    args.terminal.say(f"The trace is in {folder}")
    if args.json:
        common.print_json(args, {"id": job.id, "folder": folder})
    elif not args.no_open and find_spec("xprof"):
        _open_xprof(args, folder)
    elif not args.no_open:
        args.terminal.say(
            "To open it: pip install xprof, then xprof --logdir " + shlex.quote(folder)
        )
    return 0


def _open_xprof(args: Args, folder: str) -> None:
    """Serves on loopback until Ctrl-C."""
    port, grpc_port = free_ports(2)
    argv = [sys.executable, "-P" if sys.version_info >= (3, 11) else "-I", "-m", "xprof.server"]
    argv += [f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}", f"--grpc_port={grpc_port}"]
    argv.append("--hide_capture_profile_button")
    # Its Cloud Storage client would look for a metadata server.
    env = {**os.environ, "NO_GCE_CHECK": "true", "XPROF_WORKER_HOST": "127.0.0.1"}
    args.terminal.waiting("starting XProf")
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as xprof,
        caught(signal.default_int_handler),
    ):
        try:
            if any(_answers(port) or xprof.poll() is not None for _ in polls(_XPROF_SECONDS)):
                if xprof.poll() is None:
                    url = f"http://127.0.0.1:{port}/"
                    args.terminal.say(f"XProf is at {url} until Ctrl-C.")
                    if os.isatty(1):
                        webbrowser.open(url)
                xprof.wait()
        except KeyboardInterrupt:
            return
        finally:
            xprof.kill()
        log.seek(0)
        last_words = log.read().decode(errors="replace").splitlines()[-3:]
    raise OnepodError("XProf has stopped. The trace is kept", *last_words)


def _answers(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0
