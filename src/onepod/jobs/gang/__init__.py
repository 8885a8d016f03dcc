"""The back end of pods whose hosts stay: their agents run each job as one gang."""
