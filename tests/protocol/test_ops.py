from importlib import import_module

import pytest

from onepod.protocol import messages, ops


@pytest.mark.parametrize("name", ops.TABLE)
def test_an_operations_handler_is_in_the_module_that_its_row_names(name):
    op = ops.TABLE[name]
    module = f"onepod.agent.ops.{op.module}" if op.module else "onepod.link.process"
    import_module(module)
    assert op.run.__module__ == module


def test_no_process_builds_the_message_types():
    assert not hasattr(messages, "Empty")
