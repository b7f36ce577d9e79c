"""What the user supplies: renamings, filters, and the settled entries of an earlier mapping."""
