"""Files that describe an environment in a way that `init` cannot take over, and what to do."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

_MOST = 2  # of one kind
_ELSEWHERE = re.compile(r"(?i)(^|/)(\.|(docs?|tests?|examples?|benchmarks?|third.party)/)")
_EXPORTED = ', and add under [setup]: requirements = ["requirements.txt"]'
# {path} is a TOML string, and {run} is one of a command that runs the file.
_KINDS = (
    (
        r"(.*/)?([^/]*[-_])?(setup|install)([-_][^/]*)?\.sh",
        "To run it on the hosts, add a [[setup.step]] with: run = {run}",
    ),
    (
        r"(.*/)?([^/]*[-_])?(environment|conda)([-_][^/]*)?\.ya?ml",
        'List its packages under [setup], as in: pip = ["numpy==2.2.0"]',
    ),
    (r"poetry\.lock", "Run `poetry export -o requirements.txt`" + _EXPORTED),
    (r"pdm\.lock", "Run `pdm export -o requirements.txt`" + _EXPORTED),
    (r"pipfile\.lock", "Run `pipenv requirements > requirements.txt`" + _EXPORTED),
    (r"uv\.lock", "Run `uv export -o requirements.txt`" + _EXPORTED),
    (
        r"(.*/)?([^/]*\.)?dockerfile([-_.][^/]*)?",
        'Build and push it, and name the image in onepod.toml: image = "REGISTRY/NAME"',
    ),
    (
        r"(.*/)?requirements[^/]*\.txt|requirements/[^/]*\.txt",
        "To install it, add under [setup]: requirements = [{path}]",
    ),
)


class Unused(NamedTuple):
    path: str
    advice: str


def find_unused(paths: Iterable[str]) -> list[Unused]:
    """Those for TPUs first, then those nearest the top."""
    near = [p for p in paths if p.count("/") < 3 and p.isprintable() and not _ELSEWHERE.search(p)]
    near.sort(key=lambda path: ("tpu" not in path.lower(), path.count("/"), path))
    return [
        Unused(path, advice.format(path=_toml(path), run=_toml(f"bash {shlex.quote(path)}")))
        for pattern, advice in _KINDS
        for path in [path for path in near if re.fullmatch(pattern, path, re.I)][:_MOST]
    ]


def _toml(text: str) -> str:
    return json.dumps(text.replace("{{", "{{{{"), ensure_ascii=False)
