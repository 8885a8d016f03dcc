"""What makes a result old."""

import subprocess
import sys

import pytest

from onepod.config.load import load_project
from onepod.model.realm import Realm
from onepod.suites.version import files_digest, version_of

CONFIG = """
[env]
SIZE = '{{size}}'
HEADER = 'Bearer {{token}}'
HF_TOKEN = { from_env = true }
DATASET = { from_env = true }
[setup]
pip = ['lib=={{lib}}']
"""


@pytest.mark.parametrize(
    ("name", "is_old"),
    [("size", True), ("lib", True), ("DATASET", True), ("token", False), ("HF_TOKEN", False)],
)
def test_a_changed_environment_makes_a_result_old_but_a_new_credential_does_not(
    tmp_path, monkeypatch, name, is_old
):
    (tmp_path / "onepod.toml").write_text(CONFIG)

    def version(**changed):
        values = dict.fromkeys(("size", "lib", "DATASET"), "1") | {"token": "first", **changed}
        for variable in ("DATASET", "HF_TOKEN"):
            monkeypatch.setenv(variable, values.pop(variable, "first"))
        return version_of("", load_project(str(tmp_path), values))

    assert (version() != version(**{name: "2222"})) == is_old


def test_the_file_that_takes_a_commands_output_is_no_change(tmp_path):
    (root := tmp_path / "project").mkdir()
    realm = Realm(str(tmp_path / "home"), True)
    before = files_digest(realm, load_project(str(root)))
    code = (
        "from onepod.suites.version import *; "
        f"print(files_digest(Realm({realm.home!r}, True), Project({str(root)!r})))"
    )
    with open(root / "log", "w") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert (root / "log").read_text() == before + "\n"
    assert files_digest(realm, load_project(str(root))) == before
