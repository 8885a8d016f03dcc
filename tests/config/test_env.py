import pytest

from onepod.config.credentials import WITHHELD, is_credential
from onepod.config.env import resolve_env
from onepod.config.load import load_project
from onepod.model.errors import UsageError
from onepod.model.project import EnvVar, Project

PROJECT = Project("/p", "/p/onepod.toml", env=(EnvVar("A", "1"), EnvVar("SOME_KEY", None)))


def test_secrets_come_from_this_machine_and_are_named(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "s")
    assert resolve_env(PROJECT, {"A": "2"}) == ({"A": "2", "SOME_KEY": "s"}, ("SOME_KEY",))


def test_a_secret_given_as_an_extra_stays_a_secret():
    assert resolve_env(PROJECT, {"SOME_KEY": "x"}) == ({"A": "1", "SOME_KEY": "x"}, ("SOME_KEY",))


def test_a_missing_or_empty_secret_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="SOME_KEY is not set"):
        resolve_env(PROJECT, None)
    monkeypatch.setenv("SOME_KEY", "")
    with pytest.raises(UsageError, match="SOME_KEY is empty"):
        resolve_env(PROJECT, None)


def test_an_extra_with_an_impossible_name_is_refused():
    with pytest.raises(UsageError, match="cannot name"):
        resolve_env(Project("/p"), {"A B": "1"})


CREDENTIALS = """HF_TOKEN hf-token hfToken HFTOKEN TOKEN HF_TOKEN_2 HF_TOKEN_WRITE
    WANDB_API_KEY WANDB_KEY
    OPENAI_APIKEY AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN SECRET_KEY_BASE PGPASSWORD DB_PASS GH_PAT
    SLACK_WEBHOOK_URL SENTRY_DSN SSH_PRIVATE_KEY NGROK_AUTHTOKEN REDISCLI_AUTH GCP_CREDENTIALS"""
SETTINGS = """TOKENIZERS_PARALLELISM MAX_TOKENS MAX_NEW_TOKENS TOKENIZER TOKEN_BUDGET EOS_TOKEN
    pad_token PAD_TOKEN_ID BYTES_PER_TOKEN NUM_KEY_VALUE_HEADS KEY KEY_DIM PRNG_KEY SORT_KEY
    HF_TOKEN_PATH PASSWORD_FILE SECRET_NAME GOOGLE_APPLICATION_CREDENTIALS SSH_AUTH_SOCK PWD MONKEY
    GIT_AUTHOR_NAME FORWARD_PASS BYPASS SSH_PUBLIC_KEY SECRETARY TEXT_KEY"""


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *((name, "hunter22", True) for name in CREDENTIALS.split()),
        *((name, "hunter22", False) for name in SETTINGS.split()),
        *(("HF_HUB_DISABLE_IMPLICIT_TOKEN", value, False) for value in ("", "1", "True", "false")),
        ("PIP_INDEX_URL", "https://me:hunter22@example.org/simple", True),
        ("REPO", "https://0123456789abcdefghij@example.org/a.git", True),
        ("REPO", "https://me@example.org/a.git", False),
        ("PIP_INDEX_URL", "https://example.org:8080/simple?by=me@example.org", False),
    ],
)
def test_what_looks_like_a_credential(name, value, expected):
    assert is_credential(name, value) == expected


def test_a_secret_variable_makes_secrets_of_what_holds_it_and_stays_out_of_the_pod(tmp_path):
    config = tmp_path / "onepod.toml"
    config.write_text("[env]\nHEADER = 'Bearer {{token}}'\nA = '1'")
    project = load_project(str(tmp_path), {"token": "hunter22"})
    assert resolve_env(project, {"HF_TOKEN": "hunter33", "MAX_TOKENS": "4096"})[1] == (
        "HEADER",
        "ONEPOD_VAR_TOKEN",
        "HF_TOKEN",
    )
    config.write_text("[vars]\nx = '{{token}}'\n[pod]\nmetadata = { a = '{{x}}' }")
    with pytest.raises(UsageError, match=r"metadata\.a would store the secret {{token}}"):
        load_project(str(tmp_path), {"token": "hunter22"})


def test_a_process_that_was_not_handed_a_secret_does_not_run_without_it():
    with pytest.raises(UsageError, match="the secret HF_TOKEN"):
        resolve_env(Project("/p"), {"HF_TOKEN": WITHHELD})
    with pytest.raises(UsageError, match="the secret ONEPOD_VAR_TOKEN"):
        resolve_env(Project("/p", vars=(("token", WITHHELD),)))
