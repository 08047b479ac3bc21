"""Forms: reading their fields, and sending one back with what was typed and what is wrong."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from backwave.core.errors import BackwaveError, ConfigurationError, InvalidArguments


@dataclass
class Form:
    """As a template sees it. One that was not just sent has nothing typed, and no error."""

    typed: Mapping[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """An invalid value becomes an error beside this field."""
        try:
            yield
        except (InvalidArguments, ConfigurationError) as error:
            self.errors[name] = str(error)

    def raise_if_invalid(self, page: str, status: int = 400) -> None:
        if self.errors:
            raise Rejected(self, page, status)


class Rejected(BackwaveError):
    """Nothing was changed. `page` has the form, unless `back=` names another."""

    def __init__(self, form: Form, page: str, status: int) -> None:
        super().__init__(*form.errors.values())
        self.form = form
        self.page = page
        self.status = status
