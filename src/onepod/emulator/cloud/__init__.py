"""What the cloud holds: queued resources, nodes and operations, and how they change."""
