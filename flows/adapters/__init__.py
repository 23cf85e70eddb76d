"""git, DVC, Prefect, Dask, webhooks and child processes. They take paths, not a workspace."""
