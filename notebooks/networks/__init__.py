"""The example networks of the notebooks. They are no part of the library."""
