"""What is done on the hosts of a connected pod: commands, files, sync and set-up."""
