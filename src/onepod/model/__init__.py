"""Plain data that every layer shares: pods, jobs, projects, types and errors."""
