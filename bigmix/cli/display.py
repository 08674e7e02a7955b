"""Summaries on standard output: a few aligned lines for people, or all of it as JSON."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
_MOST_ERRORS, _HASH_DIGITS = 12, 8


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


def _rounded(values: Any) -> str:
    if not isinstance(values, list):
        return f"{values:.3g}"
    return f"[{', '.join(map(_rounded, values[:_MOST_ERRORS]))}{', ...' * (len(values) > _MOST_ERRORS)}]"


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
    for name, errors in values.get("standard_errors", {}).items():
        if name != "expected_value":  # It repeats the means or the rates.
            yield f"standard error of {name}", _rounded(errors)


def _aligned(values: Mapping[str, Any], indent: str = "") -> str:
    lines = list(_lines(values))
    width = max((len(name) for name, _ in lines), default=0)
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in lines)


def _suggestion(arguments: Sequence[str]) -> str:
    from bigmix.jobs.outcome import without_secrets  # It imports distributed, which `info` does not need.

    return f"Next: {shlex.join(without_secrets(['bigmix', *arguments]))}"


def show(summary: Mapping[str, Any], as_json: bool, heading: object = None, then: Sequence[str] = ()) -> None:
    """`then` is the arguments of the command to suggest next."""
    from bigmix.storage.results.encoding import json_safe

    if as_json:
        print(json.dumps(json_safe(dict(summary))))
        return
    sections = {key: value for key, value in summary.items() if key in _SECTIONS and value}
    paragraphs = [
        "" if heading is None else str(heading),
        *(f"{key}\n{_aligned(section, '  ')}" for key, section in sections.items()),
        _aligned({key: value for key, value in summary.items() if key not in sections}),
        _suggestion(then) if then else "",
    ]
    print(*filter(None, paragraphs), sep="\n\n")
