"""onepod run, jobs, logs, wait and cancel"""

from __future__ import annotations

import time

from onepod.cli import common
from onepod.cli.common import Args, Parser, printable
from onepod.pod.job import Job
from onepod.pod.jobs import JobStatus
from onepod.pod.pod import Pod
from onepod.pod.session import Command, Session
from onepod.spec.durations import format_duration

_LAST_LINES = 3
_SIGNALS = {137: "was killed (signal 9), which often means that the host ran out of memory"}


def add_run(parser: Parser) -> None:
    common.add_pod(parser)
    parser.add_argument("-d", "--detach", action="store_true", help="return once it has started")
    parser.add_argument("--name", default="", help="the job's name (default: from the command)")
    parser.add_argument("--no-sync", action="store_true", help="run what is on the hosts")
    common.add_json(parser)
    common.add_command(parser)


def do_run(args: Args) -> int:
    command, env = common.command_of(args), common.pairs(args.env, "-e")
    session = common.session_of(args)
    pod = Pod(session)
    job = pod.run(command, name=args.name, env=env, timeout=args.timeout, sync=not args.no_sync)
    if args.detach:
        if args.json:
            common.print_json(args, document(job.status()))
        else:
            args.terminal.say(
                f"job {job.id} ({job.name}) started. Follow it: onepod logs -f {job.id}"
            )
        return 0
    try:
        status = _follow(args, session, job, "all")
    except KeyboardInterrupt:
        args.terminal.say(f"stopping job {job.id}")
        status = job.cancel()
        _conclude(args, status)
        raise
    return _conclude(args, status)


def add_jobs(parser: Parser) -> None:
    common.add_pod(parser, positional=True)
    common.add_json(parser)


def do_jobs(args: Args) -> int:
    jobs = common.pod_of(args).jobs()
    if args.json:
        common.print_json(args, [document(job) for job in jobs])
    else:
        header = ("ID", "NAME", "STATE", "EXIT", "STARTED", "TOOK", "COMMAND")
        common.print_table(args, header, map(_row, jobs))
    return 0


def add_logs(parser: Parser) -> None:
    _add_job(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    common.add_workers(parser)


def do_logs(args: Args) -> int:
    session = common.session_of(args)
    workers = session.select(args.workers)
    job = Pod(session).job(args.job)
    if args.json:
        kept: dict[int, tuple[list[bytes], list[bytes]]] = {w: ([], []) for w in workers}
        read = job.wait if args.follow else job.logs
        read(lambda worker, stream, data: kept[worker][stream - 1].append(data), workers)
        hosts = [
            {"worker": worker, "stdout": _text(out), "stderr": _text(err)}
            for worker, (out, err) in kept.items()
        ]
        common.print_json(args, {"id": job.id, "hosts": hosts})
    elif args.follow:
        _conclude(args, _follow(args, session, job, args.workers))
    else:
        job.logs(args.terminal.show_output(len(workers) > 1).write, workers)
    return 0


def add_wait(parser: Parser) -> None:
    _add_job(parser)


def do_wait(args: Args) -> int:
    return _conclude(args, common.pod_of(args).job(args.job).wait())


def add_cancel(parser: Parser) -> None:
    _add_job(parser)


def do_cancel(args: Args) -> int:
    _conclude(args, common.pod_of(args).job(args.job).cancel())
    return 0


def document(job: JobStatus) -> dict[str, object]:
    fields = ("id", "name", "state", "exit_code", "attempts", "failed_worker", "command")
    return {name: getattr(job, name) for name in (*fields, "started", "ended")}


def _add_job(parser: Parser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="an id or name (default: the latest)")
    common.add_pod(parser)
    common.add_json(parser)


def _follow(args: Args, session: Session, job: Job, workers: str) -> JobStatus:
    labeller = args.terminal.show_output(len(session.select(workers)) > 1)
    if args.json:  # stdout is kept for the document
        return job.wait(lambda worker, _, data: labeller.write(worker, 2, data), workers)
    return job.wait(labeller.write, workers)


def _conclude(args: Args, job: JobStatus) -> int:
    if args.terminal.labeller:
        args.terminal.labeller.finish()
    args.terminal.say("\n  ".join(_summary(job)))
    if args.json:
        common.print_json(args, document(job))
    return job.exit_code or 0


def _summary(job: JobStatus) -> list[str]:
    start = f"job {job.id}"
    took = _took(job)
    if job.state == "lost":
        return [
            f"{start} was lost after {took}: worker {job.failed_worker} went away or restarted",
            "See what the cloud says with: onepod status",
        ]
    if job.state != "failed":
        verb = {"cancelled": "was cancelled", "timed_out": "timed out"}.get(job.state, job.state)
        return [f"{start} {verb} after {took}"]
    cause = _SIGNALS.get(job.exit_code or 0, f"exited with {job.exit_code}")
    others = "the other was" if job.stopped == 1 else f"the other {job.stopped} were"
    last = [line for line in job.last_output.splitlines() if line.strip()][-_LAST_LINES:]
    return [
        f"{start} failed after {took}: worker {job.failed_worker} {cause}"
        + (f"; {others} stopped" if job.stopped else ""),
        *(f"[{job.failed_worker}] {line[:500]}" for line in last),
        f"More: onepod logs {job.id} -w {job.failed_worker}",
    ]


def _row(job: JobStatus) -> tuple[object, ...]:
    code = "" if job.exit_code is None else job.exit_code
    started = f"{format_duration(max(0.0, time.time() - job.started))} ago"
    return job.id, job.name, job.state, code, started, _took(job), _shown(job.command)


def _took(job: JobStatus) -> str:
    return format_duration(max(0.0, (job.ended or time.time()) - job.started))


def _shown(command: Command) -> str:
    import shlex

    text = printable(command if isinstance(command, str) else shlex.join(command))
    return text if len(text) <= 60 else text[:57] + "..."


def _text(pieces: list[bytes]) -> str:
    return b"".join(pieces).decode(errors="replace")
