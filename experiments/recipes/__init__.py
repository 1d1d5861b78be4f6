"""Short scripts that each answer one question, beside a baseline. See docs/recipes."""
