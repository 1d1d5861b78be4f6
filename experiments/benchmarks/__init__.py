"""Each benchmark is a function from `Sets` to Markdown tables."""
