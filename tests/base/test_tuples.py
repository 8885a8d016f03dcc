import pickle
import subprocess
import sys

from onepod.base.tuples import NamedTuple

WARM_COMMANDS = """
import sys, typing
import onepod.cli.run, onepod.cli.execute, onepod.hosts.sync.send
ours = [module for name, module in sys.modules.items() if name.startswith("onepod")]
print([module.__name__ for module in ours if typing.NamedTuple in vars(module).values()])
slow = {"socket", "subprocess", "threading", "dataclasses", "pathlib", "gettext", "hashlib"}
print(sorted(slow & set(sys.modules)))
"""


class Point(NamedTuple):
    """A place."""

    x: int
    y: int = 4

    @property
    def area(self):
        return self.x * self.y


def test_it_makes_what_typing_would():
    point = Point(3)
    assert (point, point.area, point._replace(y=1).area) == ((3, 4), 12, 3)
    assert (repr(point), Point.__doc__) == ("Point(x=3, y=4)", "A place.")
    assert Point.__annotations__ == {"x": int, "y": int}
    assert type(pickle.loads(pickle.dumps(point))) is Point


def test_a_warm_command_loads_nothing_slow():
    said = subprocess.check_output([sys.executable, "-c", WARM_COMMANDS], text=True)
    assert said == "[]\n[]\n"
