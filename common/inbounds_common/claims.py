"""Read who a person is from an OpenID Connect provider's claims, for the server and for the desk."""

from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.contract.tools import Label

ID: TypeAdapter[str] = TypeAdapter(Label, config={"coerce_numbers_to_str": True})


def employee_in(
    claims: Mapping[str, object], name_claim: str, entitlements_claim: str | None
) -> OperatorInfo | str:
    """Return the employee and their workspaces, or a problem that completes "The token …"."""
    if not (entitlements_claim and (workspaces := listed(claims.get(entitlements_claim)))):
        return "names no workspace"
    if name_claim == "email" and claims.get("email_verified") in (False, "false"):
        return "has an unverified e-mail address"
    try:
        name = ID.validate_python(claims.get(name_claim))
        return OperatorInfo(name=name, workspaces=tuple(map(ID.validate_python, workspaces)))
    except ValidationError:
        return f"lacks the claim {name_claim}, or has a name or workspace that is not an id"


def listed(claim: object) -> list[object]:
    """Return a claim as a list. Some providers write a list of one as the value alone."""
    return claim if isinstance(claim, list) else [] if claim is None else [claim]
