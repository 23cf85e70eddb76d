"""A workspace's paths and settings, its creation, and its recovery after a crash."""
