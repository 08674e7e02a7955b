"""Summaries on standard output: a few aligned lines for people, or all of it as JSON."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bigmix.redaction import redacted_url, without_secrets

_SECTIONS = ("input", "fit", "score")
_NAMES = {"log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC", "model_hash": "model", "n_bytes": "size"}
# These join another's line, have a form of their own, or are in the heading.
_FOLDED = {
    "converged",
    "n_passes",
    "n_missing",
    "n_impossible",
    "status",
    "seconds",
    "notes",
    "standard_errors",
    "candidates",
}
_MOST_ERRORS = 12
_HASH_DIGITS = 8
_SUGGESTED_OPTIONS = ("-o", "-k")


def _shown(value: Any, key: str = "") -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_shown(item, name)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if "bytes" in key.split("_") and isinstance(value, int):
        from dask.utils import format_bytes

        return format_bytes(value)
    if isinstance(value, int | float):
        return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return value[:_HASH_DIGITS] if key == "model_hash" else str(value)


def _errors(model: Any, errors: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The first entries of each parameter, by their coordinates."""
    import numpy as np

    for name, array in model.to_dataset().drop_vars(["expected_value"], errors="ignore").items():
        is_symmetric = array.ndim > 1 and str(array.dims[-1]).endswith("other_feature")
        entries = [i for i in np.ndindex(array.shape) if not (is_symmetric and i[-1] < i[-2])]
        labels, own = [array[dim].values for dim in array.dims], np.array(errors[name], float)
        for index in entries[:_MOST_ERRORS]:
            place = ", ".join(str(each[i]) for each, i in zip(labels, index, strict=True))
            yield f"{name}[{place}]", f"{array.values[index]:10.4g} +/- {own[index]:.2g}"
        if len(entries) > _MOST_ERRORS:
            yield f"{name}[...]", f"{len(entries) - _MOST_ERRORS:10,} more, with --json"


def _beside(key: str, values: Mapping[str, Any]) -> str:
    """What goes on the same line."""
    if key == "n_observations":
        return "".join(f", {n:,} {word}" for word in ("missing", "impossible") if (n := values.get(f"n_{word}")))
    if key == "stop_reason" and (n := values.get("n_passes")):
        return f" after {n} pass{'es' * (n > 1)}"
    if key == "output" and "status" in values:
        return f", {values['status']}" + (f" in {values['seconds']:.1f} s" if "seconds" in values else "")
    return ""


def _lines(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        is_plain_weight = key == "total_weight" and value == values.get("n_observations")
        is_on_stderr = key == "warnings" and values.get("status") == "written"
        if not (value in (None, [], {}) or key in _FOLDED or is_plain_weight or is_on_stderr):
            yield _NAMES.get(key, key.removeprefix("n_").replace("_", " ")), _shown(value, key) + _beside(key, values)
    yield from (("note", text) for text in values.get("notes", ()))


def _aligned(pairs: Iterable[tuple[str, str]], indent: str = "") -> str:
    lines = list(pairs)
    width = max((len(name) for name, _ in lines), default=0)
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in lines)


def _suggestion(arguments: Sequence[str]) -> str:
    """A path that begins with a dash would be taken for an option."""
    words = ["bigmix"]
    for argument in map(redacted_url, arguments):
        is_dashed_path = argument.startswith("-") and argument not in _SUGGESTED_OPTIONS
        words.append(f"./{argument}" if is_dashed_path else argument)
    return f"Next: {shlex.join(words)}"


def show(summary: Mapping[str, Any], as_json: bool, heading: object = None, then: Sequence[str] = ()) -> None:
    """`heading` is the model, if there are standard errors. `then` is the arguments of the command to suggest next."""
    from bigmix.storage.results.encoding import json_safe

    summary = without_secrets(dict(summary))
    if as_json:
        print(json.dumps(json_safe(dict(summary))))
        return
    sections = {key: value for key, value in summary.items() if key in _SECTIONS and value}
    errors = sections.get("fit", summary).get("standard_errors")
    paragraphs = [
        "" if heading is None else str(heading),
        *(f"{key}\n{_aligned(_lines(section), '  ')}" for key, section in sections.items()),
        _aligned(_lines({key: value for key, value in summary.items() if key not in sections})),
        f"standard errors\n{_aligned(_errors(heading, errors), '  ')}" if errors else "",
        _suggestion(then) if then else "",
    ]
    print(*filter(None, paragraphs), sep="\n\n")
