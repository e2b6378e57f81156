"""What an admin needs to know of a running site: readiness, metrics, and the doctor."""
