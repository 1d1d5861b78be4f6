"""A course on SVMs as twelve experiments, each of which computes its answers."""
