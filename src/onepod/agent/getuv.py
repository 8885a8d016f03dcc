"""Installs uv from a package index, on a host that may have no pip. It runs as a script."""

from __future__ import annotations

import configparser
import contextlib
import hashlib
import io
import os
import re
import sys
import tempfile
import zipfile
from typing import Iterator, Mapping
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

_PYPI = "https://pypi.org/simple"
_PIP_FILES = ("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/pip.conf")
_UV_FILES = ("~/.config/uv/uv.toml", "/etc/uv/uv.toml")
_UV_NAMES = {"default-index": "index-url", "index": "extra-index-url", "offline": "no-index"}
_PATIENCE_SECONDS = 15


def settings(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Those of uv and of pip, under pip's names, the strongest first."""
    for prefix in ("UV_", "PIP_"):
        for variable in sorted(name for name in env if name.startswith(prefix)):
            name = variable[len(prefix) :].lower().replace("_", "-")
            words = env[variable].replace(",", " ").split()
            yield from ((_UV_NAMES.get(name, name), re.sub(r"^[\w-]+=", "", w)) for w in words)
    for path in (env.get("UV_CONFIG_FILE", ""), *_UV_FILES):
        for table in re.split(r"(?m)^\[", re.sub(r"(?m)^\s*#.*", "", _text(path))):
            # Python reads no TOML before 3.11.
            kind = "index-url" if re.search(r"default\s*=\s*true", table) else "extra-index-url"
            for name, value in re.findall(r"(?m)^([\w-]+)\s*=\s*(\[[^\]]*|.*)", table):
                name = kind if name == "url" else _UV_NAMES.get(name, name)
                words = re.findall(r"""(?:"([^"]*)"|'([^']*)'|(true))""", value)
                yield from ((name, "".join(word)) for word in words)
    for path in (env.get("PIP_CONFIG_FILE", ""), *_PIP_FILES):
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(_text(path))
        for section in filter(parser.has_section, ("install", "global")):
            for name, value in parser.items(section):
                yield from ((name.replace("_", "-"), word) for word in value.split())


def pages(found: list[tuple[str, str]]) -> list[str]:
    """Where to look, in order. PyPI is left out if another index takes its place."""

    def given(wanted: str) -> list[str]:
        return [value for name, value in found if name == wanted]

    indexes = [*given("extra-index-url"), [*given("index-url"), _PYPI][0]]
    places = [*given("find-links"), *(f"{index.rstrip('/')}/uv/" for index in indexes)]
    urls = [p if "://" in p else f"file://{quote(os.path.expanduser(p))}" for p in places]
    is_offline = {"1", "true", "yes", "on"} & {value.lower() for value in given("no-index")}
    return [url for url in urls if url.startswith("file:") or not is_offline]


def newest(links: list[str], machine: str) -> str:
    """The link to the newest release for this processor. It does not choose a pre-release."""
    fits = rf"uv-([\d.]+)-py3-none-(any|[\w.]*manylinux_2_17_{machine}[\w.]*)\.whl"
    names = {link: unquote(urlsplit(link).path).rpartition("/")[2] for link in links}
    matches = {link: re.fullmatch(fits, name) for link, name in names.items()}
    versions = {link: [int(n) for n in m[1].split(".")] for link, m in matches.items() if m}
    return max(versions, key=versions.__getitem__, default="")


def install(target: str) -> None:
    found = list(settings(os.environ))
    certificates = dict(reversed(found)).get("cert")
    troubles = []
    for page in pages(found):
        try:
            if link := newest(_links(page, certificates), os.uname().machine):
                return _unpack(link, _read(link, certificates), target)
            troubles.append(f"{page} has none for this host")
        except Exception as error:  # whatever is wrong with one index, the next may do
            troubles.append(f"{page}: {error}")
    sys.exit(re.sub(r"://[^/ ]*@", "://", "; ".join(troubles)) or "indexes are switched off")


def _links(page: str, certificates: str | None) -> list[str]:
    if page.startswith("file:") and os.path.isdir(folder := unquote(urlsplit(page).path)):
        if not os.path.exists(f"{folder}/index.html"):
            return [f"{page}/{quote(name)}" for name in os.listdir(folder)]
        page = f"{page.rstrip('/')}/index.html"
    from html import unescape

    tags = re.findall(r'<a\s(?:"[^"]*"|[^">])*', _read(page, certificates).decode())
    links = (re.search(r"""href=["']([^"']*)""", tag) for tag in tags if "data-yanked" not in tag)
    return [urljoin(page, unescape(link[1])) for link in links if link]


def _read(url: str, certificates: str | None) -> bytes:
    parts = urlsplit(urldefrag(url)[0])
    if parts.scheme == "file":
        with open(unquote(parts.path), "rb") as file:
            return file.read()
    import base64
    import ssl
    from urllib.request import Request, urlopen

    login, _, address = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=address).geturl(), headers={"Accept": "text/html"})
    if login:
        secret = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode())
        request.add_unredirected_header("Authorization", f"Basic {secret.decode()}")
    context = ssl.create_default_context(cafile=certificates)
    with urlopen(request, timeout=_PATIENCE_SECONDS, context=context) as reply:
        return bytes(reply.read())


def _unpack(link: str, data: bytes, target: str) -> None:
    kind, _, digest = urldefrag(link)[1].partition("=")
    if digest and hashlib.new(kind, data).hexdigest() != digest:
        raise ValueError(f"the download does not have the {kind} hash that the index names")
    with zipfile.ZipFile(io.BytesIO(data)) as wheel:
        [name] = (name for name in wheel.namelist() if name.endswith(".data/scripts/uv"))
        program = wheel.read(name)
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(target))
    with open(descriptor, "wb") as file:
        file.write(program)
    os.chmod(draft, 0o755)
    os.replace(draft, target)


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(os.path.expanduser(path), errors="replace") as file:
        return file.read()
    return ""


if __name__ == "__main__":
    install(sys.argv[1])
