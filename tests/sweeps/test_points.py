"""Points from grids and files, and values that stay text."""

import os
import random
import subprocess

import pytest

from onepod.model.errors import UsageError
from onepod.sweeps.points import parse_grid, points_of
from onepod.sweeps.template import Template

CLEAN = [{"lr": "1e-3", "tag": "é, 07"}, {"lr": "0.10", "tag": "b"}]


@pytest.mark.parametrize(
    "data",
    [
        'lr,tag\n1e-3,"é, 07"\n0.10,b'.encode("utf-8-sig"),
        "sep=;\r\nMy runs;\r\n\r\n LR ;Tag;\r\n1e-3;é, 07;\r\n;;\r\n0.10;b;\r\n".encode("cp1252"),
        "lr\ttag\n1e-3\té, 07\nlr\ttag\n0.10\tb\n".encode("utf-16"),
        '{"lr": 1e-3, "tag": "é, 07"}\r\n\r\n{"LR": 0.10, "tag": "b"}'.encode(),
        '[\n {"lr": 1e-3,\n "tag": "é, 07"},\n {"lr": "0.10", "tag": "b"}\n]'.encode(),
    ],
)
def test_files_as_people_save_them_give_the_same_points(tmp_path, data):
    (tmp_path / "points").write_bytes(data)
    assert points_of({}, tmp_path / "points", ["lr"]) == CLEAN


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rate\n1\n", "no header with lr"),
        ("lr\n", "has no points"),
        ("lr,tag\n1\n", "points:2: its cells do not match"),
        ("lr\n0,1\n", "points:2: its cells do not match"),
        ("lr;tag\n0,1;a\n", "decimal comma"),
        ('lr,tag\n1,"a\n2,b\n', "Check its quotes"),
        ("lr,bs\n1,8\n2,16\nTotal,24\n", "points:4 looks like a row of totals"),
        ("run,lr\na,1\nb,2\nGrand total:,3\n", "points:4 looks like a row of totals"),
        ("run,lr\na,1\nb,2\nAverage,1.5\n", "points:4 looks like a row of totals"),
        ("run,lr,bs\na,1,8\nb,2,16\n,3,24\n", "points:4 looks like a row of totals"),
        ("lr,bs\n1,8\nSubtotal,8\n2,16\n", "points:3 looks like a row of totals"),
        ("run,lr,time\n,1/step,[s]\na,1,60\n", "points:2 looks like a row of units"),
        ("run,lr\na,1\nb,\nc,3\n", "points:3: lr is blank"),
        ("lr,hf_token\n1,hunter22\n", "points:2: hf_token looks like a credential"),
        ("lr\n1\n1\n", "points:3 repeats"),
        ('{"lr": 1}\n{"lr": \n', "points:2: this is not a JSON object"),
        ('{"lr": 1}\n{"rl": 2}\n', "points:2 does not set"),
        ("lr\n" + "".join(f"{n}\n" for n in range(10_001)), "more than 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_unclear_is_refused_with_the_cause(tmp_path, text, said):
    (tmp_path / "points").write_text(text)
    with pytest.raises(UsageError, match=said):
        points_of({}, tmp_path / "points", ["lr"])


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,x\n2,y\n3,z",
        "a,b\n1,1\n2,2\n3,3",
        "a,b\n1,max\n2,sum\n5,mean",
        "a,b\nnone,x\n1,y\nauto,z",
        "a,b\nnone,x\n1,y\n2,z",
        "a,b\n1,--fast\n2,\n3,-O",
        "a,b,note\n1,x,first\n2,y,second\n3,z,",
    ],
)
def test_rows_that_only_resemble_totals_units_or_gaps_are_points(tmp_path, text):
    (tmp_path / "points").write_text(text)
    points = points_of({}, tmp_path / "points", ["a", "b"])
    assert [",".join(point.values()) for point in points] == text.splitlines()[1:]


def test_a_spare_comma_in_a_grid_of_numbers_is_refused():
    assert parse_grid(["flag=,--fast"]) == {"flag": ["", "--fast"]}
    with pytest.raises(UsageError, match="has an empty value"):
        parse_grid(["lr=1,2,"])


def test_a_grid_multiplies_rows_and_is_refused_past_the_limit_before_it_is_built():
    points = points_of(parse_grid(["b=1, 2"]), [{"a": "x"}, {"a": 0.5}], ["a", "b"])
    assert [p["a"] + p["b"] for p in points] == ["x1", "x2", "0.51", "0.52"]
    assert len(points_of({"a": range(100), "b": range(100)}, None, [])) == 10_000
    with pytest.raises(UsageError, match="more than 10,000"):
        points_of({name: range(10**12) for name in "abcdef"}, None, [])


@pytest.mark.parametrize(
    "command",
    [
        "printf %s. {{v}}",
        'printf %s "{{v}}."',
        "printf %s '{{v}}.'",
        "printf %s $'{{v}}\\x2e'",
        "printf %s. \\{{v}}",
        "# it's\nprintf %s \"$(printf %s '{{ V }}'.)\"",
        ': "\'" \\" $((1 << (2))); printf %s "`printf %s. {{v}}`"',
        "head -c -1 <<END\n{{v}}.\nEND\n: '{{v}}'",
        ["printf", "%s.", "{{v}}"],
        ["env", "sh", "-ec", "printf %s. '{{v}}'"],
    ],
)
def test_a_value_stays_text_whatever_quotes_surround_it(command, tmp_path):
    template, chance = Template(command), random.Random(1)
    parts = [*"'\"\\ \n*$`;#é", "$(echo x)", "$HOME", "{{v}}", "END"]
    for value in ("", *("".join(chance.choices(parts, k=8)) for _ in range(8))):
        filled, env = template.fill({"v": value})
        argv = ["bash", "-c", filled] if isinstance(filled, str) else filled
        said = subprocess.check_output(argv, env=os.environ | env, cwd=tmp_path)
        assert said.decode() == value + "."


def test_places_where_a_value_could_not_stay_text_are_refused():
    counting = Template("echo $(({{n}} * 2)) {{{{n}}}}")
    filled, env = counting.fill({"n": "21"})
    assert subprocess.check_output(["bash", "-c", filled], env=os.environ | env) == b"42 {{n}}\n"
    with pytest.raises(UsageError, match="no whole number"):
        counting.fill({"n": "a[1]"})
    with pytest.raises(UsageError, match="ONEPOD_PARAM_N"):
        Template("cat <<'END'\n{{n}}\nEND")
