"""The status page behind `read_service_status`."""
