"""Settings that are checked when they are made, and saved with a model."""

from typing import Annotated, Any, Self

import pydantic

from adversharing.errors import InputError

Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]
Size = Annotated[int, pydantic.Field(ge=1, le=16_384)]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def updated(self, **changes: Any) -> Self:
        """A copy with these values, checked."""
        try:
            return self.model_validate(self.model_dump() | changes)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"][:1]))
            if problem["type"] == "extra_forbidden":
                known = ", ".join(type(self).model_fields)
                raise InputError(f"unknown setting {name!r}; the settings are {known}") from None
            subject = (
                f"the setting {name} is {problem['input']!r}" if name else "the settings clash"
            )
            raise InputError(f"{subject}: {problem['msg']}") from None
