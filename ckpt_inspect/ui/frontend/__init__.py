"""The link to the browser: the synced widget, its scripts and styles, and background jobs."""
