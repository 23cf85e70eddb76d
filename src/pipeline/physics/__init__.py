"""First-principles process models."""
