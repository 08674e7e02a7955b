"""Summaries on standard output: a few aligned lines for people, or all of it as JSON."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bigmix.redaction import redacted_url, without_secrets

if TYPE_CHECKING:
    import xarray as xr

    from bigmix.models import Model

_SECTIONS = ("input", "fit", "score")
_NAMES = {"log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC", "model_hash": "model", "n_bytes": "size"}
# These join another's line, have a form of their own, or are in the heading.
_KEYS_WITHOUT_A_LINE = {
    "converged",
    "n_passes",
    "n_missing",
    "n_outliers",
    "n_impossible",
    "status",
    "seconds",
    "notes",
    "standard_errors",
    "candidates",
}
_MOST_ENTRIES_SHOWN = 12
_HASH_DIGITS = 8
_SUGGESTED_OPTIONS = ("-o", "-k")


class _Line(NamedTuple):
    name: str
    text: str


def _number_text(number: float) -> str:
    if float(number).is_integer():
        return f"{number:,.0f}"
    if abs(number) >= 1:
        return f"{number:,.2f}"
    return f"{number:.3g}"


def _text(value: object, key: str = "") -> str:
    """Write a value for people. Its key tells sizes and hashes from other values."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_text(item, name)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and "bytes" in key.split("_"):
        from dask.utils import format_bytes

        return format_bytes(value)
    if isinstance(value, int | float):
        return _number_text(value)
    if key == "model_hash":
        return str(value)[:_HASH_DIGITS]
    return str(value)


def _parameter_lines(parameter: "xr.DataArray", errors: Sequence[object]) -> Iterator[_Line]:
    """Show the first entries of a parameter, by their coordinates and with their standard errors."""
    import numpy as np

    entries = list(np.ndindex(parameter.shape))
    is_symmetric = parameter.ndim > 1 and str(parameter.dims[-1]).endswith("other_feature")
    if is_symmetric:
        entries = [index for index in entries if index[-1] >= index[-2]]

    coordinates = [parameter[dim].values for dim in parameter.dims]
    error_array = np.array(errors, float)
    for index in entries[:_MOST_ENTRIES_SHOWN]:
        place = ", ".join(str(labels[i]) for labels, i in zip(coordinates, index, strict=True))
        yield _Line(f"{parameter.name}[{place}]", f"{parameter.values[index]:10.4g} +/- {error_array[index]:.2g}")
    if len(entries) > _MOST_ENTRIES_SHOWN:
        yield _Line(f"{parameter.name}[...]", f"{len(entries) - _MOST_ENTRIES_SHOWN:10,} more, with --json")


def _error_lines(model: "Model", errors: Mapping[str, Sequence[object]]) -> Iterator[_Line]:
    parameters = model.to_dataset().drop_vars(["expected_value"], errors="ignore")
    for name, parameter in parameters.items():
        yield from _parameter_lines(parameter, errors[str(name)])


def _suffix(key: str, values: Mapping[str, Any]) -> str:
    """Give the text that follows a key's value on its line, such as the number of passes after the stop reason."""
    suffix = ""
    if key == "n_observations":
        for word in ("missing", "impossible"):
            count = values.get(f"n_{word}")
            if count:
                suffix += f", {count:,} {word}"
        if values.get("n_outliers"):
            suffix += f", {values['n_outliers']:,} set aside as outliers"
    elif key == "stop_reason" and values.get("n_passes"):
        noun = "passes" if values["n_passes"] > 1 else "pass"
        suffix = f" after {values['n_passes']} {noun}"
    elif key == "output" and "status" in values:
        suffix = f", {values['status']}"
        if "seconds" in values:
            suffix += f" in {values['seconds']:.1f} s"
    return suffix


def _has_line(key: str, values: Mapping[str, object]) -> bool:
    if key in _KEYS_WITHOUT_A_LINE or values[key] in (None, [], {}):
        return False
    if key == "total_weight":
        return values[key] != values.get("n_observations")
    if key == "warnings":
        return values.get("status") != "written"  # A fit that has just run has put them on standard error.
    return True


def _lines(values: Mapping[str, Any]) -> Iterator[_Line]:
    for key, value in values.items():
        if _has_line(key, values):
            name = _NAMES.get(key, key.removeprefix("n_").replace("_", " "))
            yield _Line(name, _text(value, key) + _suffix(key, values))
    for note in values.get("notes", ()):
        yield _Line("note", note)


def _aligned(lines: Iterable[_Line], indent: str = "") -> str:
    lines = list(lines)
    width = max((len(line.name) for line in lines), default=0)
    return "\n".join(f"{indent}{line.name:<{width}}  {line.text}" for line in lines)


def _section(title: str, lines: Iterable[_Line]) -> str:
    return f"{title}\n{_aligned(lines, indent='  ')}"


def _suggestion(arguments: Sequence[str]) -> str:
    """Write a command that can be pasted into a shell."""
    words = ["bigmix"]
    for argument in map(redacted_url, arguments):
        # A path that begins with a dash would be taken for an option.
        is_dashed_path = argument.startswith("-") and argument not in _SUGGESTED_OPTIONS
        words.append(f"./{argument}" if is_dashed_path else argument)
    return f"Next: {shlex.join(words)}"


def show(summary: Mapping[str, Any], as_json: bool, heading: object = None, then: Sequence[str] = ()) -> None:
    """Print a summary under a heading, which is the model if there are standard errors.

    `then` holds the arguments of the command to suggest next.
    """
    from bigmix.models import Model
    from bigmix.storage.results.encoding import json_safe

    summary = without_secrets(dict(summary))
    if as_json:
        print(json.dumps(json_safe(summary)))
        return

    sections = {key: value for key, value in summary.items() if key in _SECTIONS and value}
    others = {key: value for key, value in summary.items() if key not in sections}
    errors = sections.get("fit", summary).get("standard_errors")

    paragraphs = []
    if heading is not None:
        paragraphs.append(str(heading))
    for title, section in sections.items():
        paragraphs.append(_section(title, _lines(section)))
    paragraphs.append(_aligned(_lines(others)))
    if errors and isinstance(heading, Model):
        paragraphs.append(_section("standard errors", _error_lines(heading, errors)))
    if then:
        paragraphs.append(_suggestion(then))
    print("\n\n".join(paragraph for paragraph in paragraphs if paragraph))
