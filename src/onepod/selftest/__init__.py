"""The main job on a throw-away pod, with a report that is safe to post."""
