"""One file for each family of learners."""
