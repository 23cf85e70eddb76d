"""The engineer's report and its figures."""
