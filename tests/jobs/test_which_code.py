import json

from tests.support.library import git

SAY = "echo $ONEPOD_GIT_COMMIT $ONEPOD_GIT_DIRTY $WANDB_GIT_COMMIT"


def test_a_job_keeps_the_commit_of_its_submission(user):
    user("up", "pod", "--type", "v4-8", "--no-setup")
    assert user("run", "--", SAY).stdout == "\n"
    user.write("a.py", "1")
    for words in (["init"], ["add", "-A"], ["commit", "-m", "first"]):
        git(user.folder, *words)
    commit = git(user.folder, "rev-parse", "HEAD")
    assert user("run", "--", SAY).stdout == f"{commit} 0 {commit}\n"
    user.write("a.py", "2")
    assert user("run", "-e", "WANDB_GIT_COMMIT=own", "--", SAY).stdout == f"{commit} 1 own\n"
    assert user("run", "--no-sync", "--", SAY).stdout == "\n"

    fail_once = "until [ -e ~/go ]; do sleep 0.05; done; [ $ONEPOD_ATTEMPT = 2 ]"
    user("run", "-d", "--retries", "1", "--", f"{SAY}; {fail_once}")
    git(user.folder, "commit", "-am", "second")
    home = user.emulator.host_home("pod", 0)
    (home / "go").touch()
    user("wait")
    assert user("logs").stdout == f"{commit} 1 {commit}\n" * 2
    kept = [(job["git_commit"], job["git_dirty"]) for job in user.json("jobs")]
    assert kept == [("", False), (commit, False), (commit, True), ("", False), (commit, True)]
    record = json.loads((home / ".onepod/pods/pod-0/jobs/5-2/job.json").read_text())
    assert (record["git_commit"], record["git_dirty"]) == (commit, True)
