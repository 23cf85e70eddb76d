"""The trend of a live sensor: what was served in any period, reduced to what a screen can show."""
