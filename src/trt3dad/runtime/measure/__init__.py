"""Named features, measured against a drawing."""
