"""The `[jobs]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from inbounds_server.sources.backends.settings import HttpSettings, SqlSettings, listing
from inbounds_server.sources.backends.sql.queries import check_query
from inbounds_server.sources.backends.urls import check_template

REQUIRED_FIELDS = ("job_id", "workspace_id", "status")


class SqlJobs(SqlSettings):
    query: Annotated[str, AfterValidator(lambda query: check_query(query, ["job_id"]))]
    """One SELECT that binds `:workspace` and `:job_id`, and yields `job_id`, `workspace_id` and `status`.
    Every other column that it selects reaches the model too."""


class HttpJobs(HttpSettings):
    url: Annotated[str, AfterValidator(lambda url: check_template(url, ["job_id"]))]
    """One job's URL, with `{job_id}` and usually `{workspace}`. `{+workspace}` keeps its slashes."""
    fields: Annotated[dict[str, str], listing(*REQUIRED_FIELDS)]
    """Each field that may leave the server, as a JMESPath into the reply. It must list `job_id`,
    `workspace_id` and `status`."""
    accept_unscoped_url: bool = False
    """Let `doctor` pass a `url` with no `{workspace}`, although an API error on another workspace's job
    then shows that the job exists."""


JobsSettings = Annotated[SqlJobs | HttpJobs, Field(discriminator="kind")]
