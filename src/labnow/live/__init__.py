"""What `labnow up` serves: live sensors, the HTTP API and the operator's pages."""
