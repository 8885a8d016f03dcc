"""What runs on hosts: the daemon, its operations, jobs and probes."""
