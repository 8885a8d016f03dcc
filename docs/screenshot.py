"""Makes top.svg: the live view of an emulated pod. Run it with .venv/bin/python."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

import onepod
from onepod.api.choose import open_session
from onepod.emulator import control
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import current_realm
from onepod.monitor.collect import pod_snapshot
from onepod.monitor.feed import Feed
from onepod.monitor.view import Top

TARGET = Path(__file__).resolve().with_name("top.svg")
INTERVAL = 0.5


async def photograph(realm, feed):
    app = Top(feed.snapshot, INTERVAL)
    async with app.run_test(size=(100, 22)) as pilot:
        await pilot.pause(15 * INTERVAL)
        control.inject(realm, "straggler", "llama", "21")
        await pilot.pause(10 * INTERVAL)
        return app.export_screenshot()


def main(folder):
    os.environ.update(ONEPOD_HOME=f"{folder}/state", ONEPOD_EMULATE="1")
    work = Path(folder, "llama")
    work.mkdir()
    (work / "train.py").write_text("import time\ntime.sleep(600)\n")
    realm = current_realm()
    try:
        with onepod.up("llama", type="v5e-128", folder=work, setup=False) as pod:
            job = pod.run(["python3", "train.py"])
            session = open_session(realm, Project(str(work)), "llama", Progress())
            with Feed(session, pod_snapshot(session), INTERVAL) as feed:
                picture = asyncio.run(photograph(realm, feed))
            job.cancel()
    finally:
        control.stop(realm)
    # Without its web fonts, so that showing it fetches nothing.
    TARGET.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", picture))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
