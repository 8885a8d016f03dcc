import re
import subprocess
import sys

import pytest

from onepod.config.load import load_project
from onepod.model.errors import UsageError
from onepod.model.pods import Disk, PodSpec
from onepod.model.project import EnvVar, Project, Repo, Setup, Step
from tests.support.programs import REPO

PAGE = (REPO / "docs/reference/config.md").read_text()
EXAMPLE, SWITCH = re.findall(r"```toml\n(.*?)```", PAGE, re.S)[:2]


@pytest.fixture
def load(tmp_path):
    def load(text, **variables):
        (tmp_path / "onepod.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_project(str(tmp_path), variables)

    return load


def test_the_documented_example_is_read_in_full(load, tmp_path):
    url, script = "https://example.org/{}/lib.git", "scripts/fetch_tokenizer.py"
    assert load(EXAMPLE) == Project(
        root=str(tmp_path),
        file=str(tmp_path / "onepod.toml"),
        pod=PodSpec("llama", "v5litepod-16", ("us-west4-a", "us-east5-b"), spot=True),
        pod_keys=("name", "type", "zones", "spot"),
        vars=(("branch", "main"),),
        env=(EnvVar("WANDB_API_KEY", None),),
        setup=Setup(
            "3.12",
            ("ffmpeg",),
            ("jax[tpu]",),
            ("requirements.txt",),
            (".",),
            True,
            (Repo(url.format("me"), "~/lib", "main", (("upstream", url.format("them")),), True),),
            (Step("tokenizer", f"python {script}", "0", (script,)),),
        ),
        exclude=("data/",),
    )


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(EXAMPLE.replace("\n", "\r\n").encode("utf-16")) == load(EXAMPLE)


def test_the_file_is_found_above_in_any_letter_case(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    assert load_project() == Project(str(tmp_path / "a/b"))
    with pytest.raises(UsageError, match="--var x is not used"):
        load_project(variables={"x": "1"})
    (tmp_path / "OnePod.TOML").write_text('pod.name = "up"')
    assert (load_project().root, load_project().pod.name) == (str(tmp_path), "up")


def test_loose_spellings_are_understood(load):
    project = load("""
        [POD]
        Zone = "us-west4-a"
        Internal-IPs = "true"
        spot = True
        slices = "2"
        timeout = 90
        label = { team = "ml", run = 7 }
        disk = ["a:ro", { source = "b", mode = "read-only" }]
        [Setup]
        python = 3.10
        apt = "git, tmux"
        editable = true
        [[setup.steps]]
        run = "a"
        workers = 0
        [[SETUP.Step]]
        run = "a"
        workers = [1, 2]
        [setup.repo]
        url = "git@example.org:lib.git"
        [env]
        Rate = 1.50
    """)
    assert project.pod == PodSpec(
        zones=("us-west4-a",),
        internal_ips=True,
        spot=True,
        slices=2,
        timeout=90,
        labels=(("team", "ml"), ("run", "7")),
        disks=(Disk("a", True), Disk("b", True)),
    )
    assert project.setup == Setup(
        "3.10",
        ("git", "tmux"),
        editable=(".",),
        repos=(Repo("git@example.org:lib.git", "~/lib"),),
        steps=(Step("a", "a", "0"), Step("a (2)", "a", "1,2")),
    )
    assert project.env == (EnvVar("Rate", "1.50"),)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('[pod]\ntyp = "v4-8"', 2, "Did you mean type?"),
        ("\n[stup]", 2, "Did you mean setup?"),
        ('type = "v4-8"', 1, "belongs under [pod]"),
        ('[[setup.step]]\nrun = "a"\npip = "b"', 3, "belongs under [setup]"),
        ('[pod]\ntype = "v4-33"', 2, "Did you mean v4-32?"),
        ('[pod]\nzones = [\n"us-west4-a",\n"us-east5b"]', 4, "Did you mean us-east5-b?"),
        ('[pod]\nname = "a"\nNAME = "b"', 3, "also on line 2"),
        ('[pod]\nzone = ""\nzones = []', 3, "also on line 2"),
        ("[pod]\n[Pod]", 2, "also on line 1"),
        ("[pod]\n[pod]", 2, "also on line 1"),
        ('[pod]\nspot = "ture"', 2, "Did you mean true?"),
        ("[pod]\nspot = true\nreserved = true", 2, "both spot and reserved"),
        ('[pod]\nname = ["a"]', 2, "must be one value, not a list"),
        ('[pod]\ntimeout = "soon"', 2, "not a duration"),
        ('[pod.labels]\na = "1"\nB = "2"', 3, "Did you mean b=2?"),
        ("```toml\n[pod]\n```", 1, "code fence"),
        ("pod = 1", 1, "must be a table"),
        ("[pod]\nname = “a”", 2, "curly quotes"),
        ('[pod]\nname = "a”', 2, "curly quotes"),
        ("[pod]\ntype = v4-8", 2, "needs quotes"),
        ("[pod]\nslices = {{n}}", 2, "needs quotes"),
        ("[pod]\nname: a", 2, "key = value"),
        ('[setup]\npip = ["a"\napt = []', 2, "closing ] is missing"),
        ('[setup]\nrequirements = "sub\\dir"', 2, "single quotes"),
        ('[setup]\npython = "latest"', 2, "3.12"),
        ('[setup]\napt = "-y git"', 2, "hyphen"),
        ('[setup]\npip = [["a"]]', 2, "not a list"),
        ('\n[[setup.repo]]\nref = "a"', 2, "needs url"),
        ('[[setup.repo]]\nurl = "a"\nshare = "mnt"', 3, "Did you mean mount?"),
        ('[[setup.repo]]\nurl = "x/a"\n[[setup.repo]]\nurl = "y/a"', 3, "two entries"),
        ('[[setup.step]]\nrun = "a"\nworkers = "al"', 3, "Did you mean all?"),
        ('[[setup.step]]\nrun = "a"\nwhen = "source"', 3, "neither true nor false"),
        ('[[setup.step]]\nrun = "a"\nwhen = "lib == source"', 3, "compares no variable"),
        ('[[setup.step]]\nrun = "a"\nwhen = false\ninptus = []', 4, "Did you mean inputs?"),
        ("[env]\nA = { fromenv = true }", 2, "Did you mean from_env?"),
        ('[env]\nA-B = "1"', 2, "cannot name"),
        ('[env]\nA = "{{x}}"', 2, "--var x=VALUE"),
        ('[env]\nA = "{{x}"', 2, "closing braces"),
        ('[vars]\na = "{{b}}"\nb = "{{a}}"', 3, "defined by itself"),
    ],
)
def test_every_mistake_gives_its_line_and_a_way_out(load, text, line, words):
    with pytest.raises(UsageError) as error:
        load(text)
    assert error.value.message.startswith(f"onepod.toml:{line}: ")
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("{{ x }}-{{X}}", "1-1"),
        ("{{nested}}", "<1>"),
        ("${{{x}}} $x ${x}", "${1} $x ${x}"),
        ("{{{{x}}}} {{x}}", "{{x}} 1"),
        ('{{.Id}} {"a":{"b":1}}', '{{.Id}} {"a":{"b":1}}'),
    ],
)
def test_variables_are_filled_and_other_braces_are_left(load, written, filled):
    project = load(f"vars = {{ x = 1, nested = '<{{{{x}}}}>' }}\nenv.A = '{written}'")
    assert project.env[0].value == filled


def test_a_value_from_the_command_line_is_taken_literally(load):
    assert load(EXAMPLE, branch='"{{x}}').setup.repos[0].ref == '"{{x}}'


def test_a_variable_that_nothing_uses_is_refused(load):
    with pytest.raises(UsageError, match="Did you mean branch"):
        load(EXAMPLE, brnch="dev")


def test_one_variable_switches_between_a_release_and_source(load):
    release, source = load(SWITCH).setup, load(SWITCH, lib="source").setup
    assert (release.pip, release.repos) == (("jax[tpu]", "lib==1.4"), ())
    assert (source.pip, [repo.path for repo in source.repos]) == (("jax[tpu]",), ["~/lib"])


def test_empty_items_go_and_entries_that_are_off_need_no_variables(load):
    text = '[setup]\npip = ["{{x}}", "a"]\n[[setup.step]]\nwhen = "{{x}}"\nrun = "{{unset}}"'
    assert load(text, x="").setup == Setup(pip=("a",))


def test_reading_a_config_imports_nothing_slow(load, tmp_path):
    load(EXAMPLE)
    code = (
        f"import sys; sys.path.insert(0, {str(REPO / 'src')!r})\n"
        "from onepod.config.load import load_project; load_project(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path, text=True)
    assert not {
        "tomlkit",
        "charset_normalizer",
        "dataclasses",
        "pathlib",
        "subprocess",
        "difflib",
    } & set(loaded.split())
