"""What runs beside a supervisor on a machine that the user has handed a job to."""
