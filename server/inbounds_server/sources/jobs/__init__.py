"""The jobs behind `read_job_status`, from a database or a JSON API."""
