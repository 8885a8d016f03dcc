"""`init` on the shapes that real TPU projects have."""

import pytest

from onepod.config.load import load_project
from onepod.model.project import EnvVar, Setup
from tests.hosts.sync.test_ignore import write
from tests.scaffold.test_init import init

PAGE = "-f https://example.org/libtpu_releases.html"
ALL_IN_AN_EXTRA = """
[project]
requires-python = ">= 3.12"
dependencies = []
dynamic = ["optional-dependencies"]
[tool.hatch.metadata.hooks.requirements_txt.optional-dependencies]
tpu = ["needs/tpu.txt"]
"""
LOCKED = """
[project]
requires-python = ">=3.11.2,<3.14"
dependencies = ["jax>=0.6"]
optional-dependencies = { gpu = ["jax[cuda12]"], tpu = ["jax[tpu]"] }
[dependency-groups]
test = []
docs = []
[tool.uv]
default-groups = ["test"]
"""
PLAIN = '[project]\ndependencies = ["jax"]\n[dependency-groups]\ndev = []'
JAX_LOCK = 'version = 1\n\n[[package]]\nname = "jax"\nversion = "0.6.2"\n'
SHAPES = {
    "everything in an extra": (
        {"pyproject.toml": ALL_IN_AN_EXTRA, "t.py": "import jax"},
        Setup("3.12", editable=(".",), extras=("tpu",)),
    ),
    "a lock, an extra and groups": (
        {"pyproject.toml": LOCKED, "uv.lock": JAX_LOCK, "requirements.txt": "jax"},
        Setup("3.12", lock="uv.lock", extras=("tpu",), groups=("test",)),
    ),
    "a lock that was made for CPUs": (
        {"pyproject.toml": PLAIN, "uv.lock": JAX_LOCK},
        Setup(pip=("jax[tpu]==0.6.2",), lock="uv.lock", groups=("dev",)),
    ),
    "a standard lock": (
        {"pylock.toml": '[[packages]]\nname = "libtpu"\n', "t.py": "import jax"},
        Setup(lock="pylock.toml"),
    ),
    "pins in a script": (
        {
            "scripts/tpu_vm_setup.sh": f"# jax==0.3.0\npip install {PAGE} 'jax[tpu]==0.4.28'",
            "scripts/gpu_environment.yml": "- jax=0.4.1",
            "lib/t.py": "import jax",
        },
        Setup(pip=("jax[tpu]==0.4.28", PAGE)),
    ),
    "poetry": (
        {
            "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.11"\njax = "*"',
            "poetry.lock": JAX_LOCK,
        },
        Setup("3.12", pip=("jax[tpu]==0.6.2",), editable=(".",)),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_set_up_is_the_projects_own(tmp_path, shape):
    files, setup = SHAPES[shape]
    write(tmp_path, *files.items())
    assert init(tmp_path).setup == setup


def test_a_pytorch_package_that_takes_its_version_from_git_is_given_one(tmp_path):
    text = 'project.dependencies = ["torch-xla[tpu] == 2.5.1"]\n'
    write(tmp_path, ("pyproject.toml", text + 'build-system.requires = ["setuptools_scm>=8"]'))
    project = init(tmp_path)
    assert project.setup == Setup(editable=(".",))
    assert project.env == (EnvVar("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0"),)


def test_a_lock_that_git_ignores_is_synced_all_the_same(tmp_path):
    write(tmp_path, ("pyproject.toml", LOCKED), ("uv.lock", JAX_LOCK), (".gitignore", "*.lock"))
    assert init(tmp_path).exclude == ("!/uv.lock",)


def test_gke_gets_no_key_that_it_refuses(tmp_path):
    write(tmp_path, ("pyproject.toml", LOCKED), ("uv.lock", JAX_LOCK))
    assert init(tmp_path, provider="gke").setup == Setup("3.12", editable=(".[tpu]",))


def test_what_is_not_used_is_named_with_the_line_to_add(offline):
    names = ("my tools/setup.sh", "environment.yml", "poetry.lock", "Dockerfile")
    for name in (*names, "lib/requirements.txt", "docs/requirements.txt"):
        offline.write(name, "")
    offline.write("pyproject.toml", "[project]\nname = oops")
    said = offline("init").stderr
    assert said.count("is not used. ") == 6
    assert "init --force: pyproject.toml:2" in said
    assert "run = \"bash 'my tools/setup.sh'\"" in said
    assert 'requirements = ["lib/requirements.txt"]' in said
    assert "# poetry.lock is not used." in (offline.folder / "onepod.toml").read_text()
    assert load_project(str(offline.folder)).setup == Setup()
