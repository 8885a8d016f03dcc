"""onepod run"""

from __future__ import annotations

from typing import TYPE_CHECKING

from onepod.api.pod import Pod
from onepod.cli import common
from onepod.cli.common import Args, Parser
from onepod.cli.jobs import conclude, document, follow
from onepod.cli.settings import add_settings, flag_of, settings_of
from onepod.hosts.session import Command
from onepod.jobs.base import Job
from onepod.model.errors import UsageError

if TYPE_CHECKING:
    from onepod.jobs.supervised.launch import Wishes

_SUPERVISED = ("up", "down", "recover", "retries")


def add_run(parser: Parser) -> None:
    common.add_pod(parser)
    add = parser.add_argument
    add("-d", "--detach", action="store_true", help="return once it is on its way")
    add("--name", default="", help="the job's name (default: from the command)")
    add("--no-sync", action="store_true", help="run what is on the hosts")
    add("--watch", action="store_true", help="start it again whenever a file is saved")
    add("--up", action="store_true", help="create the pod first, with the flags of up")
    add("--down", action="store_true", help="delete the pod when the job ends, however it ends")
    add("--recover", action="store_true", help="replace a pod that is lost, and start again")
    add("--retries", type=int, default=0, metavar="N", help="also retry the program's own failure")
    add("--dry-run", action="store_true", help="say what would be done, and do nothing")
    common.add_json(parser)
    common.add_command(parser)
    add_settings(parser, but="--timeout")


def do_run(args: Args) -> int:
    command, env = common.command_of(args), common.pairs(args.env, "-e")
    _check_flags(args)
    if args.dry_run:
        return _dry_run(args, command, env)
    if any(getattr(args, flag) for flag in _SUPERVISED):
        return _see_through(args, _launch(args, command, env))
    session = common.session_of(args, "hosts" if args.watch else "run")
    pod = Pod(session)

    def start() -> Job:
        return pod.run(
            command, name=args.name, env=env, timeout=args.timeout, sync=not args.no_sync
        )

    if args.watch:
        from onepod.cli.watch import run_watching

        return run_watching(args, session, start, lambda job: _see_through(args, job))
    return _see_through(args, start())


def _check_flags(args: Args) -> None:
    if (given := settings_of(args)) and not args.up:
        raise UsageError(f"{flag_of(next(iter(given)))} describes a new pod, so it needs --up")
    for flag in (*_SUPERVISED, "detach", "no_sync", "json") if args.watch else ():
        if getattr(args, flag):
            raise UsageError(f"--watch cannot go with --{flag.replace('_', '-')}")


def _launch(args: Args, command: Command, env: dict[str, str]) -> Job:
    from onepod.jobs.supervised.launch import launch

    project = common.project_of(args)
    common.announce(args)
    wishes = _wishes(args, command, env)
    return launch(args.realm, project, args.pod, settings_of(args), wishes, args.terminal)


def _wishes(args: Args, command: Command, env: dict[str, str]) -> Wishes:
    from onepod.jobs.supervised.launch import Wishes

    variables = common.pairs(args.var, "--var")
    flags = {flag: getattr(args, flag) for flag in _SUPERVISED}
    return Wishes(command, args.name, env, variables, args.timeout, not args.no_sync, **flags)


def _see_through(args: Args, job: Job) -> int:
    if not args.detach:
        try:
            return conclude(args, follow(args, job))
        except KeyboardInterrupt:
            args.terminal.say(f"stopping job {job.id}")
            conclude(args, job.cancel())
            raise
    if args.json:
        common.print_json(args, document(job.status()))
    else:
        args.terminal.say(f"job {job.id} ({job.name}) started. Follow it: onepod logs -f {job.id}")
    return 0


def _dry_run(args: Args, command: Command, env: dict[str, str]) -> int:
    import shlex

    from onepod.api import choose as api
    from onepod.api import ondemand
    from onepod.cli.pods import print_plan
    from onepod.lifecycle import create as lifecycle

    project = common.project_of(args)
    common.announce(args)
    if wanted := ondemand.wanted(args.realm, project, args.pod, settings_of(args)):
        wishes = _wishes(args, command, env)
        return print_plan(args, ondemand.plan(args.realm, project, wanted, wishes, args.terminal))
    steps = {
        "create the pod if need be, and set it up": args.up,
        f"sync {project.root}": not args.no_sync,
        f"run on every host: {command if isinstance(command, str) else shlex.join(command)}": True,
        "replace the pod and start again if it is lost": args.recover,
        "delete the pod": args.down,
    }
    planned = [step for step, is_wanted in steps.items() if is_wanted]
    args.terminal.say("\n  ".join(("onepod would:", *planned)))
    if args.up:
        spec = api.wanted_spec(args.realm, project, args.pod, settings_of(args))
        api.check_setup(project, spec)
        return print_plan(args, lifecycle.plan(args.realm, spec))
    if args.json:
        common.print_json(args, {"requests": []})
    return 0
