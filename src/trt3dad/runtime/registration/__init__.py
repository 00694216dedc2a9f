"""Finds where a part lies on its template, and how it is stretched and bowed."""
