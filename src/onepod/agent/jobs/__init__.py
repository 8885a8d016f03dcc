"""Jobs on a host: their records and logs, the keeper of each, and the gang."""
