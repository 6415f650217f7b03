"""Read, verify and purge the audit log, which `core/audit_log.py` writes."""
