"""Files on the move: packing them, putting them in place, and mirroring a project."""
