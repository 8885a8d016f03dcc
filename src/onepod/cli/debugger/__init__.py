"""The one prompt for all of a job's processes that are stopped in pdb."""
