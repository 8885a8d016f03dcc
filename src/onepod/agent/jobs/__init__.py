"""Jobs on a host: their records and logs, the job monitor of each, and the gang."""
