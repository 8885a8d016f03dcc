import ast
import subprocess
import sys
from pathlib import Path

from onepod.link import bundle
from tests.support.programs import need


def test_the_agent_imports_only_itself_and_the_standard_library():
    for path in bundle.sources():
        if path == "onepod/__init__.py":  # it imports the rest only for type checkers
            continue
        for node in ast.walk(ast.parse(Path(bundle.CODE, path).read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                ours = name.split(".")[:2] in [["onepod", package] for package in bundle.PACKAGES]
                assert ours or name.split(".")[0] in sys.stdlib_module_names, (path, name)


def test_every_module_of_the_agent_is_bundled_and_imports_under_python_3_8(tmp_path):
    (tmp_path / "agent.zip").write_bytes(bundle.pack(bundle.read()))
    folders = [Path(bundle.CODE, "onepod", package) for package in bundle.PACKAGES]
    paths = [p.relative_to(bundle.CODE) for folder in folders for p in folder.rglob("*.py")]
    modules = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    script = f"import sys; sys.path.append('agent.zip'); import {', '.join(modules)}"
    subprocess.run([need("python3.8"), "-I", "-S", "-c", script], cwd=tmp_path, check=True)
