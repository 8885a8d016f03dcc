"""An edit counts in the next cell, with real JAX. One that it never traced compiles nothing."""

import pytest

JITTED = "@jax.jit\ndef f(x):\n    traces.append(0)\n    return helper(x)\n"
HELPER = "def helper(x):\n    return x + {}\n"
CLASS = "class Base:\n    def g(self): return 0\nclass C(Base):\n"
# A name; the module, with {} for what is edited from 1 to 2; a first cell; what has to follow
CASES = [
    ("a helper", HELPER + JITTED, "from M import f", "f(0)"),
    ("a constant", "K = {}\nf = jax.jit(lambda x: x + K)", "held = M.f", "held(0)"),
    ("jitted in a cell", HELPER, "f = jax.jit(lambda x: M.helper(x))", "f(0)"),
    (
        "an eager scan",
        HELPER + "def body(c, _):\n    return helper(c), None",
        "",
        "jax.lax.scan(M.body, 0, None, 1)[0]",
    ),
    (
        "a helper that makes no operation",
        "def size():\n    return {}\n@jax.jit\ndef f():\n    return jax.numpy.ones(size()).sum()",
        "",
        "M.f()",
    ),
    (
        "a gradient's rule",
        "@jax.custom_jvp\ndef g(x):\n    return x\ndef slope():\n    return {}\n"
        "g.defjvp(lambda p, t: (p[0], t[0] * slope()))",
        "f = jax.grad(jax.jit(M.g))",
        "f(0.0)",
    ),
    ("a closure", "def make(k):\n    return jax.jit(lambda: k + {})", "f = M.make(0)", "f()"),
    ("a default", "def f(k={}):\n    return k", "held = [M.f]", "held[0]()"),
    ("a value made on import", HELPER + "VALUE = helper(0)", "from M import VALUE as v", "v"),
    (
        "a cached result",
        f"import functools\n{HELPER}@functools.lru_cache(8)\ndef f():\n    return helper(0)",
        "from M import f",
        "f()",
    ),
    ("a star", "K = {}", "from M import *", "K"),
    ("a method", CLASS + "    def g(self): return super().g() + {}", "c = M.C().g", "c()"),
    (
        "the same, run again",
        CLASS + "    def g(s): return super().g() + K\nK = {}",
        "c = M.C().g",
        "c()",
    ),
    ("a cell's subclass", "class C:\n    k = {}", "class D(M.C): pass", "D().k"),
    ("a class's attribute", CLASS + "    k = {}", "c = M.C()", "c.k * isinstance(c, M.C)"),
    ("a class made on import", "class C:\n    def __init__(s): s.k = {}\nc = C()", "", "M.c.k"),
    ("two lambdas", "def make():\n    return [lambda: 7, lambda: {}]", "a, b = M.make()", "b()"),
]


@pytest.fixture
def module(live, request):
    name = f"edited{abs(hash(request.node.name))}"

    def write(text, suffix=""):
        live.write(f"{name}{suffix}.py", f"import jax\ntraces = []\n{text}\n".replace("M", name))

    def cell(code, **options):
        return live.cell(code.replace("M", name), **options)

    return write, cell


@pytest.mark.parametrize(
    ("text", "first", "value"), [c[1:] for c in CASES], ids=[c[0] for c in CASES]
)
def test_old_code_never_runs(module, text, first, value):
    write, cell = module
    write(text.format(1))
    assert cell(f"import jax, M\n{first}\nprint(int({value}))")[0] == "1"
    for number in (2, 3):
        write("# a line that moves the rest\n" * number + text.format(number))
        assert cell(f"print(int({value}))")[0] == str(number)


def test_an_edit_that_no_trace_has_run_compiles_nothing(module):
    write, cell = module
    text = HELPER.format(1) + JITTED + "def later():\n    return {}\n"
    text += "def loop():\n    return int(f(0)) + later(), len(traces)"
    write(text.format(1))
    assert cell("import M; M.loop()")[0] == "(2, 1)"
    write("\n" + text.format(5))
    assert cell("M.loop()")[0] == "(6, 1)"
    assert cell("import sys; print(sys.gettrace())")[0] == "None"


def test_a_module_that_has_imported_a_constant_follows(module):
    write, cell = module
    write("K = 1")
    write("from M import K\nf = jax.jit(lambda: K)", "_user")
    assert cell("from M_user import f; int(f())")[0] == "1"
    write("K = 2")
    assert cell("int(f())")[0] == "2"


def test_a_name_that_a_cell_has_changed_is_left_and_a_cells_helper_is_followed(module):
    write, cell = module
    write("K = 1")
    cell("import jax; from M import K; K = 50\ndef h(): return 1\nf = jax.jit(lambda: h()); f()")
    write("K = 2")
    assert cell("K, int(f())")[0] == "(50, 1)"
    assert cell("def h(): return 2\nint(f())")[0] == "2"


def test_a_module_that_is_imported_anew_is_followed_and_a_deleted_one_is_named(live, module):
    write, cell = module
    write(HELPER.format(1))
    file = cell("import sys, M; del sys.modules['M']; print('M.py')")[0]
    for number in (2, 3):
        write(HELPER.format(number))
        assert cell("import M; M.helper(0)")[0] == str(number)
    (live.folder / file).unlink()
    assert f"{file} is gone" in cell("1")[1]


def test_what_cannot_be_updated_raises_and_a_typo_runs_nothing(module):
    write, cell = module
    write("def make(k):\n    return lambda: k")
    cell("import M; f = M.make(1); ran = 0")
    for broken, error in (("def make(:", "SyntaxError"), ("1 / 0", "ZeroDivisionError")):
        write(broken)
        for _ in range(2):
            assert error in cell("ran = 1", is_fine=False)[1]
    assert "no cell runs until" in cell("ran = 1", is_fine=False)[1]
    write("def make(k, j):\n    return lambda: k + j")
    assert "Make it again" in cell("f()", is_fine=False)[1]
    assert cell("ran, M.make(1, 2)()")[0] == "(0, 3)"


def test_functions_that_were_made_between_two_edits_follow(module):
    write, cell = module
    text = "def make():\n    return lambda: {}\ndef plain():\n    return {}"
    write(text.format(1, 1))
    cell("import importlib, M")
    write(text.format(1, 2))
    cell("f = M.make()")
    write("\n" + text.format(1, 3))
    cell("f()")
    write("\n" + text.format(4, 3))
    assert cell("importlib.reload(M); f()")[0] == "4"
    write("\n" + text.format(4, 5))
    assert cell("M.plain()")[0] == "5"
