import subprocess
from pathlib import Path

from onepod.emulator import control
from tests.support.programs import need


def test_a_value_from_secret_manager_reaches_the_job_and_no_file(user):
    user.write("onepod.toml", "[pod]\nname='pod'\ntype='v4-8'\n[env]\nTOKEN = { secret = 'hf' }")
    assert "gcloud secrets create hf" in user("up", code=2).stderr
    assert user.emulator.resources() == []
    env = {**user.env, **control.exports(user.emulator.realm)}
    create = [need("gcloud"), "secrets", "create", "hf", "--data-file=-"]
    subprocess.run(create, env=env, input=b"hunter2-hunter2\n", check=True)
    assert user("run", "--up", "--", "echo ${#TOKEN} $TOKEN").stdout == "15 ***\n"
    assert user("exec", "--", "echo ${#TOKEN} $TOKEN").stdout == "15 ***\n"
    for path in Path(user.emulator.realm.home).rglob("*"):
        assert "proc" in path.parts or not path.is_file() or b"hunter2" not in path.read_bytes()


def test_a_secret_is_read_in_the_project_that_a_flag_gave_the_pod(user):
    user.write("onepod.toml", "[pod]\nname='pod'\ntype='v4-8'\n[env]\nTOKEN = { secret = 'hf' }")
    missing = "no projects/other-project/secrets/hf"
    assert missing in user("up", "--project", "other-project", code=2).stderr
    user("up", "--project", "other-project", "--no-setup")
    assert missing in user("exec", "--", "true", code=2).stderr
