"""Choosing hyperparameters on held-out rows.

A descent is made of `validation` (the splits' problems), `losses`, `space`, `objective` and
`descent`. `tune` runs one, and `search` runs several for a tuner, from the points of `starts`.
`held_out` judges a search by the tuner's metric, and `optimism` allows for its luck.
"""
