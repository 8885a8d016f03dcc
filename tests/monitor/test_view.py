import asyncio

import pytest

from onepod.monitor import pictures, tables
from onepod.monitor.collect import SILENT
from onepod.monitor.view import Top
from tests.monitor.fakes import sample, snapshot

ODD = {200: sample(40.0, "[bold red]x[/] \x1b[2J"), 77: sample(0.0), 131: SILENT}


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_at_256_hosts_the_outliers_are_on_the_first_screen(size):
    async def use():
        app = Top(lambda: snapshot(256, ODD), 3600)
        async with app.run_test(size=size) as pilot:
            await pilot.pause()
            pod = screen(app)
            await pilot.press("down", "down", "enter")
            host = screen(app)
            await pilot.press("escape", "m", "s")
            return pod, host, screen(app)

    pod, host, in_order = asyncio.run(use())
    print(pod, host, in_order, sep="\n")
    rows = pod.partition("WORKER")[2].splitlines()[1:5]
    assert [row.split()[0] for row in rows] == ["131", "77", "200", "0"]
    assert "256 hosts, 1,020 v4 chips" in pod
    assert "worker 200" in host
    assert "[bold red]x[/] ?[2J" in host
    assert "HBM; a cell" in in_order


@pytest.mark.parametrize("hosts", [1, 4, 64, 256, 2048])
def test_the_heat_map_fits_and_keeps_every_outlier(hosts):
    picture = pictures.heat_map(snapshot(hosts, {hosts - 1: SILENT}), False, 78, 6)
    rows = picture.plain.splitlines()[1:]
    assert len(rows) <= 6
    assert max(map(len, rows)) <= 78
    assert rows[-1].endswith("x")


def test_an_even_pod_has_no_marks():
    assert tables.remarks(snapshot(8, {3: sample(80.0)})) == []


def test_plain_text_ends_with_what_stands_out():
    lines = tables.as_text(snapshot(256, ODD)).splitlines()
    assert lines[-4:-2] == ["straggler: worker 200", "idle: worker 77"]
    assert lines[-2].startswith("host-unreachable: worker 131")
