import base64
import functools
import hashlib
import http.server
import os
import subprocess
import threading
import zipfile

import pytest

from onepod.agent import getuv
from tests.support.programs import need

PYPI = "https://pypi.org/simple/uv/"
UV_TOML = """
find-links = [
  "/a b/..",
]
[[index]]
url = "https://extra"
[[index]]
# url = "https://old"
url = 'https://mine'
default = true
"""


@pytest.mark.parametrize(
    ("env", "file", "pages"),
    [
        ({}, "", [PYPI]),
        ({"UV_OFFLINE": "0"}, "", [PYPI]),
        ({"UV_OFFLINE": "1", "PIP_FIND_LINKS": "/w https://x"}, "", ["file:///w"]),
        ({"PIP_INDEX_URL": "https://p", "UV_DEFAULT_INDEX": "https://u/"}, "", ["https://u/uv/"]),
        ({"UV_INDEX": "a=https://a b=https://b"}, "", ["https://a/uv/", "https://b/uv/", PYPI]),
        (
            {"PIP_CONFIG_FILE": ""},
            "[global]\nindex_url = https://a%40b:c@p",
            ["https://a%40b:c@p/uv/"],
        ),
        ({"PIP_CONFIG_FILE": ""}, "[install]\nno-index = yes", []),
        (
            {"UV_CONFIG_FILE": ""},
            UV_TOML,
            ["file:///a%20b/..", "https://extra/uv/", "https://mine/uv/"],
        ),
    ],
)
def test_the_hosts_own_index_settings_say_where_to_look(tmp_path, monkeypatch, env, file, pages):
    monkeypatch.setattr(getuv, "_PIP_FILES", ())
    monkeypatch.setattr(getuv, "_UV_FILES", ())
    (tmp_path / "config").write_text(file)
    env = {name: value or str(tmp_path / "config") for name, value in env.items()}
    assert getuv.pages(list(getuv.settings(env))) == pages


def test_the_newest_release_for_the_processor_is_chosen():
    links = [
        "uv-0.9.9-py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64.whl",
        "uv-0.13.1-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl#sha256=0",
        "uv-0.13.1-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64.whl",
        "uv-0.14.0rc1-py3-none-manylinux_2_17_x86_64.whl",
        "uv-0.15.0-py3-none-macosx_10_12_x86_64.whl",
        "uv-0.15.0.tar.gz",
    ]
    found = [getuv.newest(links, machine) for machine in ("x86_64", "aarch64", "riscv64")]
    assert found == [links[1], links[2], ""]


class PrivateIndex(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            return super().do_GET()
        return self.send_error(401)


def test_only_a_download_with_the_right_hash_is_installed(tmp_path):
    (tmp_path / "uv").mkdir()
    with zipfile.ZipFile(path := tmp_path / "uv-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("uv-1.data/scripts/uv", "#!/bin/sh\necho it runs")
    handler = functools.partial(PrivateIndex, directory=tmp_path)

    def install(digest):
        (tmp_path / "uv/index.html").write_text(
            f'<a href="../{path.name}#sha256={digest}">1</a>'
            '<a data-yanked="" href="../uv-2-py3-none-any.whl">2</a>'
        )
        index = f"http://me:p%40ss@127.0.0.1:{server.server_port}"
        argv = [need("python3.8"), "-IS", getuv.__file__, tmp_path / "got"]
        env = {"HOME": os.environ["HOME"], "PIP_INDEX_URL": index}
        return subprocess.run(argv, env=env, capture_output=True, text=True).stderr

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            said = install("0" * 64)
            assert "does not have the sha256 hash" in said
            assert "p%40ss" not in said
            assert not (tmp_path / "got").exists()
            assert install(hashlib.sha256(path.read_bytes()).hexdigest()) == ""
        finally:
            server.shutdown()
    assert subprocess.check_output(tmp_path / "got") == b"it runs\n"
