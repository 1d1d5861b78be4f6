"""Many related fits: tasks, paths, and the runner that takes them."""
