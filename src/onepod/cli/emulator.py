"""onepod emulator"""

from __future__ import annotations

import shlex

from onepod.cli import common
from onepod.cli.common import Args, Parser
from onepod.emulator import control
from onepod.spec.realm import Realm

_ACTIONS = {
    "start": "start it (--emulate does so when needed)",
    "stop": "stop it, and delete its pods",
    "status": "list all that would bill or hold quota",
    "env": "print the exports that point gcloud at it",
}


def add_emulator(parser: Parser) -> None:
    text = "; ".join(f"{name}: {does}" for name, does in _ACTIONS.items())
    parser.add_argument("action", choices=list(_ACTIONS), help=text)
    common.add_json(parser)


def do_emulator(args: Args) -> int:
    realm: Realm = args.realm._replace(emulated=True)
    if args.action == "stop":
        _stop(realm)
    elif args.action != "status":
        control.start(realm)
    if args.action == "env":
        _print_exports(args, control.exports(realm))
    else:
        _print_status(args, realm)
    return 0


def _stop(realm: Realm) -> None:
    from onepod.pod.lifecycle import forget_provided

    control.stop(realm)
    forget_provided(realm, "tpu-api")


def _print_exports(args: Args, exports: dict[str, str]) -> None:
    if args.json:
        common.print_json(args, exports)
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in exports.items()))


def _print_status(args: Args, realm: Realm) -> None:
    running = control.running(realm)
    resources = control.resources(realm) if running else []
    if args.json:
        common.print_json(args, {"running": running, "resources": [r._asdict() for r in resources]})
    elif resources:
        common.print_table(args, ("KIND", "NAME", "ZONE", "STATE"), resources)
    else:
        print(f"The emulator is {'running, and holds nothing' if running else 'not running'}.")
