"""Reads trainers' config files as strings under dotted keys. YAML tags are ignored, so no object is constructed."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_HEADER_BYTES

TRUE_STRINGS = ("true", "yes", "on", "1")
FALSE_STRINGS = ("false", "no", "off", "0")
NULL_STRINGS = ("none", "null", "~", "")
# "key = value", "key: value", "--key value" or a bare flag, with an optional comment after "#" or ";".
CONFIG_LINE_PATTERN = re.compile(
    r"-*(?P<key>[^\s=:#;\[]+)\s*(?P<separator>[=:]?)\s*(?P<value>.*?)(?P<comment>\s*[#;]\s.*|\s+[#;].*)?"
)
# The trainer's working directory is assumed to be at most this many levels above the run directory.
MAX_PARENT_SEARCH_DEPTH = 4


class RunConfig:
    """A trainer's settings, or a section of them. An empty or missing one is falsy.

    Keys are dotted, case-insensitive paths, in which an integer selects an item of a list. The getters return
    `default` if the key is missing, is null, or names a section.

    Args:
        tree: Nested dicts and lists.
        name: The origin of the settings, as recorded in a scene's provenance. Usually a file name.
        label: What error messages call the settings. The default is `name`.
    """

    def __init__(self, tree: Any = None, name: str = "", label: str = "") -> None:
        self._tree = tree
        self.name = name
        self._label = label or name

    def __bool__(self) -> bool:
        return bool(self._tree)

    def __getitem__(self, key: str) -> "RunConfig":
        """Return the section under `key`, which is empty if the key is missing."""
        return RunConfig(self._find_node(key), self.name, self._label)

    def _find_node(self, key: str) -> Any:
        node = self._tree
        for component in key.lower().split("."):
            if not isinstance(node, dict | list):
                return None
            children = node.items() if isinstance(node, dict) else enumerate(node)
            node = next((child for name, child in children if str(name).strip().lower() == component), None)
        return node

    def get_string(self, key: str, default: str = "") -> str:
        """Return the value under `key`, without surrounding whitespace and quotes."""
        node = self._find_node(key)
        if isinstance(node, dict | list):
            return default
        text = str(node).strip().strip("'\"").strip()
        return default if text.lower() in NULL_STRINGS else text

    def get_lowercase_string(self, key: str, default: str = "") -> str:
        """Return the value under `key` in lowercase."""
        return self.get_string(key, default).lower()

    def get_float(self, key: str, default: float) -> float:
        """Return the value under `key`, which must be a finite number."""
        text = self.get_string(key, repr(default))
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise ContentError(f"{key} in {self._label} must be a finite number, got {text[:40]!r}")
        return value

    def get_integer(self, key: str, default: int) -> int:
        """Return the number under `key`, rounded to an integer."""
        return round(self.get_float(key, default))

    def get_boolean(self, key: str, default: bool = False) -> bool:
        """Return the value under `key`, which must be one of `TRUE_STRINGS` or `FALSE_STRINGS`."""
        text = self.get_lowercase_string(key, str(default))
        if text not in TRUE_STRINGS + FALSE_STRINGS:
            raise ContentError(f"{key} in {self._label} must be true or false, got {text[:40]!r}")
        return text in TRUE_STRINGS

    def iter_candidate_paths(self, key: str, run_directory: Path) -> Iterator[Path]:
        """Yield the path under `key`, resolved against `run_directory` and then against each of its nearest parents."""
        node = self._find_node(key)
        # nerfstudio writes a path as the list of its components.
        values = node if isinstance(node, list) else [self.get_string(key)]
        components = [value for value in values if isinstance(value, str)]
        if not any(components) or "\0" in "".join(components):
            return
        # PureWindowsPath accepts both separators.
        configured_path = PureWindowsPath(*components).as_posix()
        for working_directory in [run_directory, *run_directory.resolve().parents[:MAX_PARENT_SEARCH_DEPTH]]:
            yield working_directory / configured_path


def read_run_config(*candidate_paths: Path) -> RunConfig:
    """Read the first of the files that exists, or return an empty config if none does.

    A .txt file has lines of `key = value`. Any other file is YAML, which includes JSON.
    """
    path = next(filter(Path.is_file, candidate_paths), None)
    if path is None:
        return RunConfig()
    if path.stat().st_size > MAX_HEADER_BYTES:
        raise ContentError(
            f"{path.name} is larger than the limit of {MAX_HEADER_BYTES:,} bytes for a config file",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ContentError(f"{path.name} is not UTF-8 text") from None
    if not text.strip():
        raise ContentError(
            f"{path.name} is empty",
            code=ErrorCode.CORRUPT_FILE,
            hint="restore the file, or remove it to use the trainer's defaults",
        )
    tree = _parse_key_value_lines(text) if path.suffix == ".txt" else _parse_yaml(text, path.name)
    return RunConfig(tree, path.name)


def _parse_key_value_lines(text: str) -> dict[str, str]:
    settings = {}
    for line in text.splitlines():
        if match := CONFIG_LINE_PATTERN.fullmatch(line.strip()):
            is_bare_flag = not match["separator"] and not match["value"]
            settings[match["key"]] = "true" if is_bare_flag else match["value"]
    return settings


def _parse_yaml(text: str, file_name: str) -> Any:
    import yaml

    try:
        # BaseLoader ignores tags, and builds only strings, lists and dicts.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        one_line_error = " ".join(str(error).split())
        raise ContentError(f"{file_name} is not valid YAML: {one_line_error[:200]}") from None
