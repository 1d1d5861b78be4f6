"""The functions that fit an SVM, and the models that they return."""
