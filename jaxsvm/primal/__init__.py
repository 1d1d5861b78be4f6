"""The primal solver: minimise penalty(w) + loss(Φw), for a Φ that is only ever multiplied."""
