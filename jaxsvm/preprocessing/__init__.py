"""Turn the columns of a table into the features of an SVM.

`frames.py` takes a table apart into `Cells`, and `kinds.py` chooses a `Column` class for each. A
`TableSchema` holds the columns, fits them and assembles their features. `TableEncoder` is that
schema as a scikit-learn transformer. Nothing here knows of files or of the command line.
"""
