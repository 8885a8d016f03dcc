import subprocess
from pathlib import Path

from onepod.emulator import control
from tests.support.programs import eventually, need


# Assumes: Secret Manager returns a version's value in base64. Source: its API reference.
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


def test_credentials_from_flags_reach_every_kind_of_job_and_no_stored_byte(user, tmp_path):
    pod = "[pod]\nname='pod'\ntype='v4-8'\nspot=true\nbucket='gs://runs'\n"
    user.write("onepod.toml", pod + "[vars]\napi_key = ''\n[env]\nHEADER = 'Bearer {{api_key}}'")
    user.env["DB_PASSWORD"] = "hunter2-c"
    given = ("-e", "HF_TOKEN=hunter2-a", "--var", "api_key=hunter2-bb", "-e", "DB_PASSWORD")
    line = "echo ${#HF_TOKEN} ${#HEADER} ${#DB_PASSWORD} $HF_TOKEN ${HEADER#* } $DB_PASSWORD"
    said = "9 17 9 *** *** ***\n"
    once = f"{line}; [ $ONEPOD_ATTEMPT = 2 ] || {{ touch {tmp_path}/on; sleep 600; }}"
    user("run", "--up", "--recover", "--queue", "-d", *given, "--", once)
    eventually(lambda: user("logs").stdout == said, 60)
    control.inject(user.emulator.realm, "preempt", "pod", "0")
    user("wait")
    assert user("logs").stdout == said * 2
    assert user("exec", *given, "--", line).stdout == said
    assert user("run", "--retries", "1", *given, "--", line).stdout == said
    user("sweep", "--grid", "x=1", "-d", *given, "--", line + "; : {{x}}")
    user("wait")
    assert user("logs").stdout == said
    stored = [*Path(user.emulator.realm.home).rglob("*")]
    test = "name='t'\nenv={ HF_TOKEN='{{api_key}}' }\nrun='echo ${#HF_TOKEN} \"{{api_key}}\"'"
    user.write("suite.toml", f"[[test]]\n{test}")
    reports = ("--html", tmp_path / "report.html", "--junit", tmp_path / "report.xml")
    [run] = user.json("test", "suite.toml", "-p", "pod", *given[2:4], *reports)["tests"]
    assert "10 ***" in user("results", "--log", run["id"]).stdout
    assert user.json("results", "echo x=1")[0]["status"] == "passed"

    stored += [*Path(user.emulator.realm.home).rglob("*"), *tmp_path.glob("report.*")]
    files = {path for path in stored if "proc" not in path.parts and path.is_file()}
    assert {"journal.json", "book", "onepod.db", "state.json"} <= {path.name for path in files}
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
