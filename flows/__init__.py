"""The Prefect flows, and below them ingestion, the registry, the workspace and the adapters."""
