"""The base class of everything that is stored as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """It is stored, so a field that is added later needs a default."""

    model_config = ConfigDict(frozen=True)
