import pytest

import onepod
from onepod.jobs.kernel.screen import Screen
from tests.support.cli import emulated_user
from tests.support.digits import copy_digits
from tests.support.users import user  # noqa: F401

SECRET = "hunter2-of-the-kernel"


class Recorder(Screen):
    def __init__(self):
        self.streams = {1: "", 2: ""}

    def write(self, stream, text):
        self.streams[stream] += text


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A user with the digits example on two hosts, which borrow the tests' packages."""
    with (
        emulated_user(tmp_path_factory.mktemp("kernel")) as someone,
        pytest.MonkeyPatch.context() as m,
    ):
        copy_digits(someone)
        config = (someone.folder / "onepod.toml").read_text()
        someone.write(
            "onepod.toml", f"{config}[env]\nHF_TOKEN = '{SECRET}'\nAPI_KEY = 'back\\slash'\n"
        )
        someone("up", "--type", "v6e-1", "--slices", "2")
        m.setenv("ONEPOD_HOME", someone.emulator.realm.home)
        someone.pod = onepod.connect(folder=someone.folder, emulate=True)

        def cell(code, is_fine=True, workers=0):
            """What it printed on stdout and stderr."""
            screen = Recorder()
            assert someone.pod._kernel.run(code, screen, workers) == is_fine, screen.streams
            return screen.streams[1].strip(), screen.streams[2]

        someone.cell = cell
        yield someone
