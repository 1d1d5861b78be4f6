"""Rows of data, dense or sparse: selecting and sampling them, and their products and distances."""
