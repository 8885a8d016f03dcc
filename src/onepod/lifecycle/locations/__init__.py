"""Where a job's supervisor runs: this machine, a VM of its own, or one of the user's."""
