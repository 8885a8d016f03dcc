import sysconfig
import zipfile

from tests.support.programs import eventually


def test_a_project_with_no_ipython_gets_one_and_only_a_running_cell_is_use(user, tmp_path):
    with zipfile.ZipFile(tmp_path / "ipython-9-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lent.pth", sysconfig.get_path("purelib"))
        about = "Metadata-Version: 2.1\nName: ipython\nVersion: 9\n"
        wheel.writestr("ipython-9.dist-info/METADATA", about)
        wheel.writestr("ipython-9.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("ipython-9.dist-info/RECORD", "")
    bare = "sed -i s/true/false/ $VIRTUAL_ENV/pyvenv.cfg"  # hides the machine's own packages
    user.write("onepod.toml", f"[pod]\nname = 'pod'\ntype = 'v4-8'\n[[setup.step]]\nrun = '{bare}'")
    user("up")
    assert "Add ipython to pip in [setup]" in user("python", "-c", "1", code=1).stderr
    with (user.folder / "onepod.toml").open("a") as file:
        file.write(f"\n[env]\nUV_FIND_LINKS = '{tmp_path}'")
    process = user.start("python", "-c", "import time; print('begun'); time.sleep(600)")
    assert process.stdout.readline() == b"begun\n"
    process.kill()
    process.communicate()
    assert "job 2" in user.json("gc", "--idle", "--yes")[0]["reason"]
    user("python", "--interrupt")
    user("up", "--no-setup", "--idle-timeout", "2s")
    eventually(lambda: not user.emulator.resources(), 60)
    assert "only on the pod" not in user("status", code=1).stderr
