"""The handlers of the operations in protocol/ops.py."""
