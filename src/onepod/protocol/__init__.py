"""How client, link and agents talk, and the rules that they must agree on."""
