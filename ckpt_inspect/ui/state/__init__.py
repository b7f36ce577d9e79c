"""The edit history, its autosave file and the row outline. Nothing here uses a widget."""
