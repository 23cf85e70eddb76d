"""The OPC UA client of `up`: rows in from a server's tags, and each sensor's answer out to its nodes."""

import logging

# asyncua logs a traceback for each lost connection, which labnow reports in one line of its own.
logging.getLogger("asyncua").setLevel(logging.CRITICAL)
