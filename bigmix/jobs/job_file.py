"""Reading a job file: YAML, with paths that may name environment variables and the run's date."""

import datetime
import os
import re
from pathlib import Path
from typing import Any

import yaml

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.jobs.spec import FORMAT_VERSION, Job, checked
from bigmix.version import VERSION

_PLACEHOLDER = re.compile(r"\$\$|\$\{(?P<braced>\w+)\}|\$(?P<bare>[A-Za-z_]\w*)|\{date(?::(?P<format>[^}]+))?\}")
_PATHS = {
    "input",
    "model",
    "records",
    "report",
    "score.output",
    "cluster.scheduler_file",
    "fit.start_from",
    "fit.align_to",
}
_SECTIONS = ("", "fit.", "score.", "cluster.")
_NULLS = ("", "~", "null", "Null", "NULL")


def _require_modest(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        limits.NESTING.require(depth)
        if isinstance(event, yaml.AliasEvent):
            raise BigmixError(f"it uses the alias *{event.anchor}; write the value out")


def _plain(node: Any, prefix: str = "") -> Any:
    """Every scalar stays text for the schema to convert, so a variable named `no` or `010` keeps its name."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, "in a list") for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return None if node is None or (node.style is None and node.value in _NULLS) else node.value
    result, seen = {}, set()
    for key_node, value in node.value:
        key = str(_plain(key_node))
        key = key.replace("-", "_") if prefix in _SECTIONS else key
        if key in seen:
            raise BigmixError(f"the key {prefix + key!r} is given twice (line {key_node.start_mark.line + 1})")
        seen.add(key)
        if (item := _plain(value, f"{prefix}{key}.")) is not None:
            result[key] = item
        elif key not in ("fit", "score"):
            result[key] = None
        else:
            result[key] = {}
    return result


def _expanded(text: str, date: datetime.date) -> str:
    """In one pass, so that a variable's value stays text."""

    def value(match: re.Match[str]) -> str:
        name = match["braced"] or match["bare"]
        if name is None:
            return "$" if match[0] == "$$" else date.strftime(match["format"] or "%Y-%m-%d")
        if not os.environ.get(name):
            raise BigmixError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _PLACEHOLDER.sub(value, text)


def _resolved(values: Any, folder: Path, date: datetime.date, name: str = "") -> Any:
    if isinstance(values, dict):
        return {key: _resolved(item, folder, date, f"{name}.{key}".lstrip(".")) for key, item in values.items()}
    if not isinstance(values, str) or (name not in _PATHS and not name.startswith("cluster.")):
        return values
    text = _expanded(values, date)
    return str(folder / Path(text).expanduser()) if name in _PATHS and text and "://" not in text else text


def read_job(path: str, date: datetime.date) -> Job:
    file = Path(path).absolute()
    if not file.is_file():
        raise BigmixError(f"There is no job file at {file}.")
    try:
        limits.JOB_FILE_BYTES.require(file.stat().st_size)
        content = file.read_bytes()
        _require_modest(content)
        values = _plain(yaml.compose(content, yaml.BaseLoader))
        if not isinstance(values, dict):
            raise BigmixError("it must hold keys and values, such as 'input: data.zarr'")
        if values.get("version", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise BigmixError(
                f"it has version {values['version']}, and bigmix {VERSION} reads version {FORMAT_VERSION}"
            )
        values = _resolved(values, file.parent, date)
    except (BigmixError, yaml.YAMLError) as error:
        raise BigmixError(f"Cannot use the job file {file}: {' '.join(str(error).split()).rstrip('.')}.") from None
    return checked(Job, values, f"Cannot use the job file {file}")
