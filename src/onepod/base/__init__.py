"""Plumbing that hosts need too. It knows nothing of pods."""

import os
import sys

# The folder that holds the onepod package.
CODE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def python_command(module: str, *arguments: str) -> "list[str]":
    """Runs a module's main() in a bare Python that no site package or variable can disturb."""
    script = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", script, CODE, *arguments]
