"""The first code to run on a host. It is sent as text, so it imports nothing from onepod.

It unpacks the agent unless that version is there, then hands over to it.
"""

import os
import sys


def unpack(folder: str) -> None:
    import compileall
    import io
    import shutil
    import tempfile
    import zipfile

    os.write(1, b"\nonepod:send %s\n" % sys.implementation.cache_tag.encode())
    bundle = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
    os.makedirs(os.path.expanduser("~/.onepod"), 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    temporary = tempfile.mkdtemp(dir=os.path.dirname(folder))
    try:
        zipfile.ZipFile(io.BytesIO(bundle)).extractall(temporary)
        # A full disk leaves half a .pyc file, which never loads. Here, the next write then fails.
        if not os.path.isdir(os.path.join(temporary, "onepod", "__pycache__")):
            compileall.compile_dir(temporary, quiet=2)
        with open(os.path.join(temporary, "agent.zip"), "wb") as file:
            file.write(bundle)
        os.rename(temporary, folder)
    except OSError:
        shutil.rmtree(temporary)
        if not os.path.isdir(folder):  # else another login won the race
            raise


def main() -> None:
    if sys.hexversion < 0x030800F0:
        sys.exit("onepod needs Python 3.8 or later on hosts; python3 is " + sys.version.split()[0])
    version, pod, worker = sys.argv[1:]
    folder = os.path.expanduser("~/.onepod/agents/" + version)
    if not os.path.isdir(folder):
        unpack(folder)
    sys.path.insert(0, folder)
    __import__("onepod.agent.bridge").agent.bridge.main(version, pod, int(worker))


if __name__ == "__main__":
    main()
