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

    never_keyed: ClassVar[tuple[str, ...]] = ()  # the settings that do not change a step's result

    def keyed(self) -> dict[str, Any]:
        """The settings for a step's key."""
        return self.model_dump(exclude=set(self.never_keyed))

    @field_validator("*", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, PurePath) else value

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if values is None:  # a heading with every line below it commented out
            return {}
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"'{key}' is not a setting. {cls._hint(str(key))}")
        return values

    @classmethod
    def _hint(cls, wrong_key: str) -> str:
        paths = cls._paths()
        nearest = difflib.get_close_matches(wrong_key, paths, n=1)
        if nearest:
            return f"Did you mean '{paths[nearest[0]]}'?"
        return f"The settings here are: {', '.join(cls.model_fields)}."

    @classmethod
    def _paths(cls) -> dict[str, str]:
        """Each key's path by its name, with those of subsections, to place a misplaced key."""
        paths = {name: name for name in cls.model_fields}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                for key in field.annotation.model_fields:
                    paths.setdefault(key, f"{name}.{key}")
        return paths
