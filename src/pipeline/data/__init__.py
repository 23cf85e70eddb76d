"""From plant files to clean, aligned arrays."""
