"""The pod's queue: its log, its scheduler, and the files of waiting jobs."""
