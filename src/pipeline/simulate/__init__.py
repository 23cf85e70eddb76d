"""Seeded simulators of plants whose data is not public."""
