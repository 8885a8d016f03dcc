"""Systems that larger teams run their work on, started on a pod from the same project."""
