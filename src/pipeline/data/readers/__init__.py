"""From a file or a DataFrame to times and numeric columns."""
