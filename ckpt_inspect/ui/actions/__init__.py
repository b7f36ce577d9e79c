"""The handlers of the buttons that edit, export, convert and verify the mapping."""
