import pytest

from onepod.hosts.revision import revision_of
from tests.support.library import git, make_library

NONE = ("", False)


@pytest.fixture
def repo(tmp_path):
    return make_library(tmp_path / "repo")


def test_only_changes_to_tracked_files_make_it_dirty(repo):
    commit = git(repo, "rev-parse", "HEAD")
    (repo / "notes.txt").write_text("new")
    (repo / "tiny.py").touch()
    assert revision_of(str(repo)) == (commit, False)
    git(repo, "add", "notes.txt")
    assert revision_of(str(repo)) == revision_of(str(repo)) == (commit, True)
    git(repo, "reset")
    (repo / "tiny.py").write_text("changed")
    assert revision_of(str(repo)) == (commit, True)
    git(repo, "checkout", ".")
    assert revision_of(str(repo)) == (commit, False)


def test_work_trees_packed_refs_and_detached_heads_have_their_own_commit(repo, monkeypatch):
    main, other = git(repo, "rev-parse", "main", "next").split()
    git(repo, "worktree", "add", tree := repo.with_name("a tree"), "next")
    git(repo, "pack-refs", "--all")
    git(repo, "checkout", "--detach")
    (tree / "tiny.py").unlink()
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))  # as in a hook
    assert (revision_of(str(repo)), revision_of(str(tree))) == ((main, False), (other, True))


def test_a_project_inside_a_repository_is_judged_by_its_own_files(repo):
    (repo / "part").mkdir()
    (repo / "part/a.py").touch()
    assert revision_of(str(repo / "part")) == NONE
    git(repo, "add", "part")
    git(repo, "commit", "-m", "part")
    (repo / "tiny.py").write_text("changed")
    assert revision_of(str(repo / "part")) == (git(repo, "rev-parse", "HEAD"), False)


def test_there_is_none_without_a_repository_a_commit_or_git(repo, tmp_path, monkeypatch):
    assert revision_of(str(tmp_path)) == NONE
    git(tmp_path, "init")
    assert revision_of(str(tmp_path)) == NONE
    monkeypatch.setenv("PATH", str(tmp_path))
    assert revision_of(str(repo)) == NONE
