"""A trained model in use: streaming prediction, statuses and the saved version."""
