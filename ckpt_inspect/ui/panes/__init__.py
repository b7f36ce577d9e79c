"""The tabs. Each describes its table and its detail panel as data for the browser."""
