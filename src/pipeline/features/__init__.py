"""Views: ways to turn cleaned tags into a learner's inputs."""
