"""What all sections share: explaining a wrong key, and which settings enter a step's key."""

import difflib
from pathlib import PurePath
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, field_validator, model_validator


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,  # they become the help texts of Prefect's run form
        validate_assignment=True,
    )

    always_keyed: ClassVar[tuple[str, ...]] = ()  # as format 1 had them; this list never grows
    never_keyed: ClassVar[tuple[str, ...]] = ()  # those that do not change the step's result
    # What was done before a setting existed, where that is not its default.
    released: ClassVar[dict[str, Any]] = {}

    def keyed(self) -> dict[str, Any]:
        """The settings for a step's key. A new one is left out unless it changes what was done."""
        fields = type(self).model_fields
        return {
            name: value
            for name, value in self.model_dump(exclude=set(self.never_keyed)).items()
            if name in self.always_keyed
            or value not in (None, self.released.get(name, fields[name].default))
        }

    @field_validator("*", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, PurePath) else value

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if values is None:  # a heading with every line below it commented out
            return {}
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                known = cls._paths()
                nearest = difflib.get_close_matches(str(key), known, n=1)
                hint = (
                    f"Did you mean '{known[nearest[0]]}'?"
                    if nearest
                    else f"The settings here are: {', '.join(cls.model_fields)}."
                )
                raise ValueError(f"'{key}' is not a setting. {hint}")
        return values

    @classmethod
    def _paths(cls) -> dict[str, str]:
        """Each key's path by its name, with those of subsections, to place a misplaced key."""
        keys = {name: name for name in cls.model_fields}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                keys = {key: f"{name}.{key}" for key in field.annotation.model_fields} | keys
        return keys
