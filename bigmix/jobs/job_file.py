"""Reading a job file: YAML, with paths that may name environment variables and the run's date."""

import datetime
import os
import re
from pathlib import Path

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
    "fit.prior_model",
}
_SECTIONS = ("", "fit.", "score.", "cluster.")
_IN_A_LIST = "in a list"
"""The prefix of a list's items. It is none of the `_SECTIONS`, so their keys stay as they are."""
_NULLS = ("", "~", "null", "Null", "NULL")


def _require_modest(content: bytes) -> None:
    """Refuse deep nesting and aliases, with which a small file could take any amount of memory."""
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            limits.NESTING.require(depth)
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            raise BigmixError(f"it uses the alias *{event.anchor}; write the value out")


def _plain(node: yaml.Node | None, prefix: str = "") -> object:
    """Turn YAML's nodes into lists and dictionaries. `prefix` is the path to the node, such as "fit.".

    Every scalar stays text for the schema to convert, so a variable named `no` or `010` keeps its name.
    """
    if isinstance(node, yaml.MappingNode):
        return _plain_mapping(node, prefix)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, _IN_A_LIST) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):  # The file is empty.
        return None
    is_quoted = node.style is not None
    if node.value in _NULLS and not is_quoted:
        return None
    return node.value


def _plain_mapping(node: yaml.MappingNode, prefix: str) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key_node, value_node in node.value:
        key = str(_plain(key_node))
        if prefix in _SECTIONS:  # An option may be spelled as its flag is. Other keys are the user's names.
            key = key.replace("-", "_")
        if key in mapping:
            raise BigmixError(f"the key {prefix + key!r} is given twice (line {key_node.start_mark.line + 1})")

        mapping[key] = _plain(value_node, f"{prefix}{key}.")
        if mapping[key] is None and key in ("fit", "score"):  # An empty section still asks for its work.
            mapping[key] = {}
    return mapping


def _expanded(text: str, date: datetime.date) -> str:
    """Fill in the date and the environment's variables. One pass does both, so that a variable's value stays text."""

    def replacement(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        name = match["braced"] or match["bare"]
        if name is None:
            return date.strftime(match["format"] or "%Y-%m-%d")
        if not os.environ.get(name):
            raise BigmixError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _PLACEHOLDER.sub(replacement, text)


def _resolved(value: object, folder: Path, date: datetime.date, name: str = "") -> object:
    """Expand the paths and the cluster's options. A relative path starts from the job file's folder.

    `name` is the value's place in the job, such as "score.output".
    """
    if isinstance(value, dict):
        return {key: _resolved(item, folder, date, f"{name}.{key}".lstrip(".")) for key, item in value.items()}

    is_path = name in _PATHS
    if not isinstance(value, str) or not (is_path or name.startswith("cluster.")):
        return value
    text = _expanded(value, date)
    if is_path and text and "://" not in text:
        return str(folder / Path(text).expanduser())
    return text


def _values_in(file: Path, date: datetime.date) -> object:
    limits.JOB_FILE_BYTES.require(file.stat().st_size)
    content = file.read_bytes()
    _require_modest(content)

    values = _plain(yaml.compose(content, yaml.BaseLoader))
    if not isinstance(values, dict):
        raise BigmixError("it must hold keys and values, such as 'input: data.zarr'")
    version = values.get("version", str(FORMAT_VERSION))
    if version != str(FORMAT_VERSION):
        raise BigmixError(f"it has version {version}, and bigmix {VERSION} reads version {FORMAT_VERSION}")
    return _resolved(values, file.parent, date)


def read_job(path: str, date: datetime.date) -> Job:
    """Read and check a job file, for a run on some date."""
    file = Path(path).absolute()
    if not file.is_file():
        raise BigmixError(f"There is no job file at {file}.")

    refusal = f"Cannot use the job file {file}"
    try:
        values = _values_in(file, date)
    except (BigmixError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise BigmixError(f"{refusal}: {cause}.") from None
    return checked(Job, values, refusal)
