"""What `onepod env` prints. Hosts that have only onepod's agent run it from here."""

from __future__ import annotations

import argparse
import json
import shlex
import sys

from onepod.cluster import ClusterError, legacy_env, resolve


def add_flags(parser: argparse.ArgumentParser) -> None:
    text = "print the five variables of early pod runtimes"
    parser.add_argument("--legacy", action="store_true", help=text)
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def report(legacy: bool, as_json: bool) -> str:
    me = resolve()
    early = legacy_env(me) if legacy else {}
    if as_json:
        return json.dumps({**me._asdict(), **({"legacy": early} if legacy else {})}, indent=2)
    # Sources that know one slice cannot fill ONEPOD_HOSTS, and half a set would be misread.
    prefix = "ONEPOD_" if len(me.hosts) == me.num_workers else "ONEPOD_CLUSTER_"
    fields = {**me._asdict(), "hosts": ",".join(me.hosts)}
    variables = early or {prefix + name.upper(): str(value) for name, value in fields.items()}
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        "onepod", description="This host has only `onepod env`. Run the rest on your own machine."
    )
    parser.add_argument("command", choices=["env"])
    add_flags(parser)
    args = parser.parse_args()
    try:
        print(report(args.legacy, args.json))
    except ClusterError as error:
        sys.exit(f"error: {error}")
