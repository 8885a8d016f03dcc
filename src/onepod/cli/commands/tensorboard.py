"""onepod tensorboard"""

from __future__ import annotations

import os
import shutil
import tempfile

from onepod.api.pod import Pod
from onepod.base.sockets import free_ports
from onepod.cli import common, viewer
from onepod.cli.common import Args, Parser
from onepod.hosts.copy import copy_new_events
from onepod.lifecycle.reach import Reach
from onepod.model.errors import OnepodError, UsageError
from onepod.protocol import messages as m


def add_tensorboard(parser: Parser) -> None:
    text = "on the hosts (default: wherever the latest job writes)"
    parser.add_argument("folder", nargs="?", default="", metavar="DIR", help=text)
    common.add_pod(parser)


def do_tensorboard(args: Args) -> int:
    if "://" in args.folder:
        raise UsageError("a bucket needs no pod", f"Run: tensorboard --logdir {args.folder}")
    reach = Reach(common.session_of(args))
    path = os.pathsep.join((*os.get_exec_path(), os.path.dirname(viewer.PYTHON[0])))
    if not (program := shutil.which("tensorboard", path=path)):
        raise OnepodError("TensorBoard is not on this machine", "Run: pip install tensorboard")
    wanted: m.Events = {"work": reach.session.work, "path": args.folder, "sizes": {}}
    if not args.folder:
        job = Pod(reach.session).job().status()
        wanted["job"] = (job.id, job.started)
    with tempfile.TemporaryDirectory(prefix="onepod-events-") as copy:

        def refresh() -> None:
            try:
                reach(lambda session: copy_new_events(session, wanted, copy))
                args.terminal.clear()
            except OnepodError as error:  # what has been copied can still be looked at
                if not wanted["sizes"]:
                    raise
                args.terminal.waiting(f"not up to date: {error.message}")

        refresh()
        if not wanted["sizes"]:
            args.terminal.say("No event file yet. For another folder: onepod tensorboard DIR")
        # Its plain loader stops reading a file once a newer one is beside it, unless told not to.
        argv = [program, f"--logdir={copy}", "--load_fast=false", "--reload_multifile=true"]
        viewer.serve(args.terminal, "TensorBoard", argv, free_ports(1)[0], refresh)
    return 0
