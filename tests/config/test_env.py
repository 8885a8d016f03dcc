import pytest

from onepod.config.env import resolve_env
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
