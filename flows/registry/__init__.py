"""Saved versions, the decisions about them, and their retention."""
