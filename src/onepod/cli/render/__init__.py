"""How results and hosts' output are shown."""
