"""Reader errors that name options, which commands and studies spell differently."""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert


@dataclass(frozen=True)
class Option:
    """A reader option, by its parameter name, such as "date_format"."""

    name: str


def spell_as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class InputError(ValueError):
    """An error whose message is a template with :class:`Option` interpolations.

    >>> error = InputError(t"Set {Option('date_format')}.")
    >>> str(error), error.format_message(lambda name: f"data.{name}")
    ('Set --date-format.', 'Set data.date_format.')
    """

    def __init__(self, template: Template) -> None:
        super().__init__(template)
        self.template = template

    def __str__(self) -> str:
        return self.format_message(spell_as_flag)

    def format_message(self, spell_option: Callable[[str], str]) -> str:
        def format_item(item: str | Interpolation[object]) -> str:
            if isinstance(item, str):
                return item
            if isinstance(item.value, Option):
                return spell_option(item.value.name)
            return format(convert(item.value, item.conversion), item.format_spec)

        return "".join(map(format_item, self.template))
