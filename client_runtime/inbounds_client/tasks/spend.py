"""What tasks cost: the daily ceilings on tokens, and money at the user's own prices."""

from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.messages import Usage
from inbounds_common.database import Transaction
from inbounds_common.errors import Finding
from inbounds_common.settings import Limits
from inbounds_common.times import DAY

_STARTED_TODAY = "from tasks where started_at > ?"


def is_over_ceiling(tx: Transaction, limits: Limits, workspace: str | None) -> bool:
    """Whether the tasks that started in the last 24 hours, in any process, have used all that is allowed."""

    def used(condition: str = "", *values: object) -> int:
        sql = f"select sum(tokens) as used {_STARTED_TODAY} {condition}"
        return int(tx.all(sql, tx.now() - DAY, *values)[0]["used"] or 0)

    overall, each = limits.tokens_per_day, limits.workspace_tokens_per_day
    return bool(overall and used() >= overall) or bool(each and used("and workspace = ?", workspace) >= each)


def check(tx: Transaction, limits: Limits) -> list[Finding]:
    """Report the use of the daily token ceilings, for `doctor`."""
    sql = f"select workspace, sum(tokens) as used {_STARTED_TODAY} group by workspace order by workspace"
    used = {row["workspace"]: int(row["used"]) for row in tx.all(sql, tx.now() - DAY)}
    said = f"Tasks used {sum(used.values()):,} tokens in the last 24 hours."
    each = limits.workspace_tokens_per_day
    if limits.tokens_per_day and sum(used.values()) >= limits.tokens_per_day:
        return [
            Finding("spend", "fault", f"{said} No task starts.", "Raise [limits] tokens_per_day, or wait.")
        ]
    if over := [workspace for workspace, tokens in used.items() if each and tokens >= each]:
        remedy = "Raise [limits] workspace_tokens_per_day, or wait."
        return [Finding("spend", "warning", f"{said} No task starts for {', '.join(over[:10])}.", remedy)]
    return [Finding("spend", "ok", said)] if limits.tokens_per_day or each else []


def cost_of(settings: RuntimeSettings, model: str, usage: Usage) -> float | None:
    """The money that these tokens cost, or None if `[prices]` does not say."""
    price = settings.prices.get(model) or settings.prices.get("default")
    if price is None:
        return 0.0 if settings.prices and not usage.total else None
    return (
        usage.input_tokens * price.input
        + usage.output_tokens * price.output
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
    ) / 1_000_000
