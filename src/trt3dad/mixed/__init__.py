"""Several part types on one belt."""
