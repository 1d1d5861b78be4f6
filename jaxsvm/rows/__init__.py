"""Data rows, dense or sparse: taking some, and the products and distances between two sets."""
