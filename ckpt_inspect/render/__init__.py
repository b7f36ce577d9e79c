"""Static views: HTML for notebooks and reports, text for terminals."""
