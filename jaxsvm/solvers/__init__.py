"""Solvers of the one QP. Each proposes a better point; `certificate` alone judges it."""
