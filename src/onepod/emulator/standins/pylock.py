"""Runs uv on a copy of a pylock.toml that lacks libtpu, since uv takes no overrides with one."""

import os
import re
import subprocess
import sys


def main(argv: list[str]) -> int:
    os.environ.pop("UV_OVERRIDE", None)
    for place, word in enumerate(argv):
        if argv[place - 1] == "-r" and re.search(r"(^|/)pylock[^/]*\.toml$", word):
            with open(word, encoding="utf-8") as file:
                blocks = re.split(r"(?m)^(?=\[\[packages\]\])", file.read())
            kept = [b for b in blocks if not re.search(r"""(?m)^name *= *["']libtpu""", b)]
            # Beside the original, since paths in it start from there.
            argv[place] = os.path.join(os.path.dirname(word), f"pylock.host{os.getpid()}.toml")
            with open(argv[place], "w", encoding="utf-8") as file:
                file.writelines(kept)
            try:
                return subprocess.call(argv)
            finally:
                os.remove(argv[place])
    return subprocess.call(argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
