import ast
import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import grpc
import pytest
from hypothesis import given, strategies as st

from onepod.agent.devices import Device
from onepod.agent.probes import metrics
from onepod.agent.probes.protobuf import Message, field
from onepod.base import CODE
from tests.monitor.fakes import GIB, grpc_server, holder, host_root, reply
from tests.support.programs import need

FIGURES = {metrics.HBM_USED: [0, 5 * GIB], metrics.HBM_TOTAL: [GIB, 95 * GIB]}
FIGURES[metrics.DUTY_CYCLE] = [0.0, 99.5]
READING = ("", {0: 0, 1: 5 * GIB}, {0: GIB, 1: 95 * GIB}, {0: 0.0, 1: 99.5})


@contextmanager
def raw_server(answer):
    """It sends `answer` and keeps the connection open."""
    done = threading.Event()

    def serve():
        with listener.accept()[0] as client, suppress(OSError):
            client.sendall(answer)
            done.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        done.set()


def test_figures_are_read_whatever_headers_and_frames_carry_them():
    def answer(name, context):
        # gRPC Huffman-codes binary values, indexes repeats, and splits what is long.
        headers = [("trace-bin", bytes(range(256)) * 4), ("same", "value"), ("same", "value")]
        context.send_initial_metadata(headers)
        context.set_trailing_metadata(headers)
        return field(9, bytes(100_000)) + reply(FIGURES[name])

    with grpc_server(answer) as port:
        assert metrics.fetch(port, 20) == READING


def test_the_client_runs_under_python_3_8():
    script = (
        "import sys; sys.path.append(sys.argv[1]); sys.modules['onepod'] = m = type(sys)('onepod');"
        "m.__path__ = [sys.argv[1] + '/onepod']; from onepod.agent.probes import metrics;"
        "print(tuple(metrics.fetch(int(sys.argv[2]), 20)))"
    )
    with grpc_server(lambda name, _: reply(FIGURES[name])) as port:
        argv = [need("python3.8"), "-IBS", "-c", script, CODE, str(port)]
        assert ast.literal_eval(subprocess.check_output(argv, text=True)) == READING


@pytest.mark.parametrize("status", ["NOT_FOUND", "UNAVAILABLE", "INTERNAL"])
def test_a_refused_metric_does_not_hide_the_others(status):
    def answer(name, context):
        if name == metrics.DUTY_CYCLE:
            context.abort(grpc.StatusCode[status], "no such métric " * 20)
        return reply(FIGURES[name])

    with grpc_server(answer) as port:
        assert metrics.fetch(port, 20) == ("refused", *READING[1:3], {})


def test_another_grpc_service_is_a_refusal():
    with grpc_server(None, "other.Service") as port:
        assert metrics.fetch(port, 20).trouble == "refused"


def test_figures_that_are_not_numbers_are_left_out():
    with grpc_server(lambda *_: reply([float("nan"), float("inf"), 3.0])) as port:
        assert metrics.fetch(port, 20).duty == {2: 3.0}


@pytest.mark.parametrize(
    ("answer", "trouble"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "not-grpc"), (bytes(50), "not-grpc"), (b"", "silent")],
)
def test_a_port_that_is_not_grpc_is_told_from_one_that_hangs(answer, trouble):
    with raw_server(answer) as port:
        assert metrics.fetch(port, 20 if answer else 0.1).trouble == trouble


def test_a_service_that_hangs_is_given_up_on():
    done = threading.Event()
    with grpc_server(lambda *_: done.wait() and b"") as port:
        assert metrics.fetch(port, 0.2).trouble == "silent"
        done.set()
    assert metrics.fetch(port).trouble == "closed"


@given(st.binary(max_size=40))
def test_any_bytes_are_a_message_or_a_value_error(data):
    with suppress(ValueError):
        Message(data).child(1).children(3)


def test_a_program_on_some_chips_has_its_figures_on_those():
    devices = [Device("v3", n // 2, f"/dev/accel{n // 2}") for n in range(8)]
    held = [4, 5, 6, 7]
    assert metrics.spread({0: 1, 1: 2, 2: 3, 3: 4}, devices, held) == [None] * 4 + [1, 2, 3, 4]
    assert metrics.spread({0: 1, 1: 2}, devices, held) == [None] * 4 + [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("kind", "memories", "duties"),
    [("v2", 8, 4), ("v3", 8, 4), ("v4", 4, 4), ("v5e", 4, 4), ("v5p", 4, 4), ("v6e", 4, 4)]
    + [("tpu8i", 4, 4), ("tpu8t", 4, 4)]
    + [("tpu7x", 8, duties) for duties in (4, 8)],
)
def test_top_reads_a_lone_vm_of_each_type(offline, tmp_path, kind, memories, duties):
    files = host_root(tmp_path, kind)

    def answer(name, _):
        duty = name == metrics.DUTY_CYCLE
        return reply([80.0 + n for n in range(duties)] if duty else range(1, memories + 1), 16)

    with grpc_server(answer) as port, holder(files, TPU_RUNTIME_METRICS_PORTS=f"{port},1") as owner:
        top = offline.json("top", "--local", ONEPOD_HOST_ROOT=str(tmp_path))
    chips = top["chips"]
    assert (top["unavailable"], top["emulated"]) == ([], False)
    assert {(chip["type"], chip["pid"]) for chip in chips} == {(kind, owner.pid)}
    assert {str(tmp_path) + chip["device"] for chip in chips} == set(map(str, files))
    assert [chip["chip"] for chip in chips] == [n * 4 // memories for n in range(memories)]
    assert [chip["hbm_used"] for chip in chips] == list(range(1, memories + 1))
    assert [c["duty_cycle"] for c in chips] == [
        80 + n * duties // memories for n in range(memories)
    ]


@pytest.mark.parametrize(
    ("package", "code", "words"),
    [
        ("libtpu_nightly-0.1.dev20230809", "libtpu-too-old", "pip install --upgrade 'jax[tpu]'"),
        ("unrelated-1.0", "libtpu-too-old", "the image's"),
        ("libtpu-0.0.21", "metrics-port", "it listens on {port}"),
        ("", "no-workload", "has not loaded libtpu"),
    ],
)
def test_missing_figures_are_explained_from_the_owner(offline, tmp_path, package, code, words):
    files = host_root(tmp_path, "v4")
    library = tmp_path / "env/site-packages/libtpu/libtpu.so"
    library.parent.mkdir(parents=True)
    library.write_text("a stand-in")
    (library.parents[1] / f"{package}.dist-info").mkdir()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        variables = {
            "LIBRARY": str(library) if package else "",
            "LIBTPU_INIT_ARGS": f"--runtime_metric_service_port={unused.getsockname()[1]}",
            "TOKEN": "hunter2",
        }
        with holder(files, "--key=hunter2", **variables) as owner:
            top = offline.json("top", "--local", ONEPOD_HOST_ROOT=str(tmp_path))
            doctor = offline.json("doctor", "--local", ONEPOD_HOST_ROOT=str(tmp_path))
    for found in (top["unavailable"], doctor["findings"]):
        [reason] = [reason for reason in found if reason["code"] == code]
        assert words.format(port=owner.port) in reason["message"] + reason["fix"]
        assert "onepod exec" not in reason["fix"]
    assert "hunter2" not in json.dumps([top, doctor])
