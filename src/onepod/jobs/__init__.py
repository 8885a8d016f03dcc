"""What runs jobs. base.py is the model, and registry.py lists the back ends."""
