"""The base class of all configuration objects."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and rejects unknown field names. A field's docstring is the help text of its command-line flag."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
