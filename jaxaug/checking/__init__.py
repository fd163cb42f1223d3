"""`jaxaug check`: is this device right, and how fast is it? `command.py` runs the parts."""
