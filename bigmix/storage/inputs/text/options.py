"""What a user can say of a text table."""

from dataclasses import dataclass

from bigmix.errors import BigmixError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class CsvOptions:
    """The reading options of text. None leaves a matter to be found from the file."""

    separator: str | None = None
    header_line: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    date_format: str | None = None
    na_values: list[str] | None = None
    text_columns: list[str] | None = None

    def __post_init__(self) -> None:
        separator = self.separator_character
        if separator and (len(separator) != 1 or separator in '"\r\n'):
            raise BigmixError(f"--separator must be one character, 'tab' or 'space'; not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise BigmixError(f"--decimal must be '.' or ','; not {self.decimal!r}.")
        if self.decimal and self.decimal == self.thousands:
            raise BigmixError(f"--decimal and --thousands are both {self.decimal!r}. Change one.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise BigmixError(f"--date-order must be dmy or mdy; not {self.date_order!r}.")

    @property
    def separator_character(self) -> str | None:
        """The separator itself, even if the user gave it by a name such as "tab"."""
        if self.separator is None:
            return None
        return _SEPARATOR_NAMES.get(self.separator, self.separator)

    @property
    def missing_words(self) -> list[str]:
        """The user's marks of a missing value, in lower case."""
        return [str(word).lower() for word in self.na_values or ()]

    def is_text(self, column: str) -> bool:
        return column in (self.text_columns or ())
