"""Makes the work folder of every host equal to the project folder."""
