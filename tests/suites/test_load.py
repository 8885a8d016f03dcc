import contextlib

import pytest
from hypothesis import given, strategies as st

from onepod.model.errors import UsageError
from onepod.suites import Test
from onepod.suites.load import load_suite
from onepod.suites.model import Bound
from onepod.suites.testkeys import KEYS, parse_bounds

HEAD = '[[test]]\nname = "t"\ntype = "v4-8"\nrun = "true"\n'
METRICS = 'metrics = { jsonl = "m.jsonl" }\n'
MATRIX = """
[pod]
zone = "us-east5-b"
[[test]]
name = "resnet"
type = ["v4-8", "V5E-4"]
run = ["cd models", "python train.py --commit {{ params.commit_sha }} $HOME"]
timeout = "90m"
metrics = { jsonl = "m.jsonl" }
expect = { eval.loss = "> 0, < 2.5" }
[[test]]
name = "smoke"
type = "v4-8"
slices = 2
run = "true"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *arguments, name="s.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_suite(name, *arguments)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_types_makes_tests_named_as_in_xlml(load, encoding):
    cases = load(MATRIX.replace("\n", "\r\n"), {"commit_sha": "abc"}, encoding=encoding).cases
    assert [case.name for case in cases] == ["resnet-v4-8", "resnet-v5litepod-4", "smoke-2xv4-8"]
    assert cases[0].run == ("cd models", "python train.py --commit abc $HOME")
    assert cases[0].expect == (Bound("eval.loss", ">", 0), Bound("eval.loss", "<", 2.5))
    assert (cases[0].timeout, cases[0].pod.timeout) == (5400, 1800)
    assert (cases[2].chips, cases[2].pod.zones) == (8, ("us-east5-b",))


def test_only_selected_tests_need_their_variables(load):
    assert [case.name for case in load(MATRIX, {}, ["SMOKE"]).cases] == ["smoke-2xv4-8"]
    with pytest.raises(UsageError, match=r"s.toml:7: \{\{commit_sha\}\} is not set"):
        load(MATRIX, {}, ["res*-4"])
    with pytest.raises(UsageError, match="selects no test"):
        load(MATRIX, {}, ["bert"])


def test_the_project_and_the_suite_each_get_the_variables_that_they_use(load, tmp_path):
    (tmp_path / "onepod.toml").write_text('[pod]\nzone = "{{zone}}"\n[env]\nA = "1"\nB = "1"')
    text = HEAD + 'env = { B = "{{b}}" }'
    [case] = load(text, {"zone": "us-east5-b", "b": "2"}).cases
    assert (case.pod.zones, dict(case.env)) == (("us-east5-b",), {"A": "1", "B": "2"})
    with pytest.raises(UsageError, match="--var c is not used"):
        load(text, {"zone": "us-east5-b", "b": "2", "c": "3"})


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ("timeout = 'soon'", "5: test.timeout: 'soon' is not a duration"),
        ("tiemout = 1", "5: unknown key 'tiemout'"),
        ("set_up_cmds = []", "5: set_up_cmds is xlml's name"),
        ("retries = -1", "5: test.retries: expected a whole number"),
        ("tolerance = 0.5", "5: test.tolerance: '0.5' is not a percentage"),
        ("expect = { a = '> 1' }", "5: expect needs metrics"),
        (METRICS + "expect = { a = 0.75 }", "6: test.expect.a: '0.75' is not a bound"),
        (METRICS + "expect = { a = '> 0,75' }", "6: test.expect.a: '> 0,75' is not a bound"),
        (METRICS + "better = { a = 'up' }", "6: test.better.a must be higher or lower"),
        ("metrics = 'm.jsonl'", "5: metrics must be a table"),
        ("metrics = { jsonl = 's3://b/m' }", "is not in a bucket"),
        ("metrics = { jsonl = '$GCS_OUTPUT/m' }", "$GCS_OUTPUT is not set"),
        ("metrics = { jsonl = '$OUT/m' }", "holds a shell variable"),
        ("metrics = { tensorboard = 'l', include = '*a' }", "is not a regular expression"),
        (HEAD, "5: t-v4-8 is also defined at s.toml:1"),
        ("[[test]]\nname = 'u'\nrun = 'true'", "5: u has no type"),
        ("[[test]]\nname = 'u'\nrun = 'true'\ntype = 'v4-9'", "8: test.type: there is no v4-9"),
        ("[[test]]\nname = 'u'\nrun = []\ntype = 'v4-8'", "7: u-v4-8 has no command"),
    ],
)
def test_a_mistake_is_reported_with_its_line(load, more, error):
    with pytest.raises(UsageError) as raised:
        load(HEAD + more)
    assert error in raised.value.message
    assert raised.value.message.startswith("s.toml:")


def test_a_python_suite_gives_the_same_tests_as_toml(load):
    source = """
from datetime import timedelta
from onepod.suites import Metrics, Test
variables = {"commit_sha": "abc"}
run = ("cd models", "python train.py --commit {{params.commit_sha}} $HOME")
tests = [
    Test(name="resnet", type=type, zones="us-east5-b", run=run, timeout=timedelta(minutes=90),
         metrics=Metrics(jsonl="m.jsonl"), expect={"eval.loss": ["> 0", "< 2.5"]}, spot=False)
    for type in ("v4-8", "v5e-4")
]
"""
    python, toml = load(source, name="s.py"), load(MATRIX, {"commit_sha": "abc"}, ["resnet"])
    assert [case.config() for case in python.cases] == [case.config() for case in toml.cases]
    assert python.cases[0].where == "s.py:7"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("tests = [Test(name='t', run='true', type='v4-9')]", "s.py:2: test.type: there is no"),
        ("tests = [Test(name='t', run='true', kind='v4-8')]", "s.py:2: TypeError"),
        ("tests = [", "s.py:2: SyntaxError"),
        ("tests = ['t']", "s.py has no list of Test"),
    ],
)
def test_a_mistake_in_a_python_suite_is_reported_with_its_line(load, line, error):
    with pytest.raises(UsageError, match=error):
        load(f"from onepod.suites import Test\n{line}", name="s.py")


def test_every_key_is_a_field_of_the_python_object():
    assert set(Test.__dataclass_fields__) - {"_stack", "__test__"} == set(KEYS)


@given(st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), st.floats(-1e300, 1e300))
def test_any_bound_is_read_back(sign, limit):
    assert parse_bounds(f" {sign} {limit!r}") == [(sign, limit)]


@given(st.text("<>=!, -+._e0123456789and"))
def test_any_text_is_a_bound_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        assert parse_bounds(text)
