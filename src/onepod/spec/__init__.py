"""What users write and what onepod reports: config, types, selectors, errors."""
