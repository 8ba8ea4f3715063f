"""YAML files as blocks with line numbers.

Scalars stay text, apart from nulls. The setting that receives one knows its type, so `1e4`, `3e-4`, `yes` and a run id
of `007` all mean what they appear to, whichever version of YAML their author had in mind.
"""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from jaxagents.config.block import Block, shorten
from jaxagents.errors import ConfigError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1 << 20, 32, 200_000
_CORE = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_CORE + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value")}


def read_yaml(path: Path) -> Block:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is not a trainer config.")
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(data)
    except MarkedYAMLError as error:
        raise ConfigError(_explain_syntax(path, error, data)) from None
    except YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text, or holds control characters. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} nests deeper than {MAX_DEPTH} levels.") from None
    if not isinstance(root, MappingNode):
        raise ConfigError(f"{path} holds no settings. It should start with 'behaviors:' on a line of its own.")
    return _Reader(path).convert(root, "", f"{path}:1", depth=0)


def read_value(text: str, place: str) -> Any:
    """Reads a value from the command line. It stays as it is typed, unless it is null, quoted or in brackets."""
    if text not in ("null", "~") and not text.startswith(("[", "{", "'", '"')):
        return text
    try:
        return _Reader(place).convert(YAML(typ="safe", pure=True).compose(text), "", place, depth=0)
    except (YAMLError, RecursionError):
        raise ConfigError(f"{place}: {shorten(text)} is not valid YAML. Check its brackets and quotes.") from None


def dump_yaml(data: Any) -> str:
    """YAML that ML-Agents' 1.1 parser reads the same way as a 1.2 parser."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, text)
    return text.getvalue().partition("---\n")[2]


def _explain_syntax(path: Path, error: MarkedYAMLError, data: bytes) -> str:
    unfinished = error.context_mark and "while scanning" in (error.context or "")
    line = (error.context_mark if unfinished else error.problem_mark).line
    text = b"".join(data.splitlines()[line : line + 1])
    if text.startswith((b"<<<<<<<", b"=======", b">>>>>>>")):
        fix = "This line marks a merge conflict: keep one side and delete the markers."
    elif text.startswith(b"```"):
        fix = "This line is a Markdown fence: delete it, and the one at the end."
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(data.splitlines()[max(line - 1, 0) : line + 1]):
        fix = "This line or the one before holds a no-break space, as from a web page: type a plain one."
    elif b"\t" in text:
        fix = "YAML does not allow tabs here: use spaces."
    elif b"\\" in text and b'"' in text:
        fix = "A backslash inside double quotes starts an escape: use single quotes, or forward slashes."
    else:
        fix = "Check the indentation, and that a space follows each colon, on this line and the one before."
    return f"{path}:{line + 1}: not valid YAML ({', '.join(filter(None, (error.context, error.problem)))}). {fix}"


class _Reader:
    """Expands aliases and merge keys, within the limits."""

    def __init__(self, path: Path | str) -> None:
        """A file's places have line numbers. Those of a flag, which is given as text, have none."""
        self._path = path
        self._values = 0

    def convert(self, node: Any, path: str, place: str, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise ConfigError(
                f"{place}: the file nests deeper than {MAX_DEPTH} levels or expands to over {MAX_VALUES:,} values. "
                "Look for aliases that refer to each other."
            )
        if str(node.tag) not in _PLAIN_TAGS:
            raise ConfigError(
                f"{place}: {path} has the tag {str(node.tag).replace(_CORE, '!!')}, and tagged objects are never "
                "loaded. Delete the tag, with any 'args:' and 'dictitems:' lines, and keep the plain settings."
            )
        if isinstance(node, ScalarNode):
            return None if node.tag == _CORE + "null" else node.value
        if isinstance(node, SequenceNode):
            items = enumerate(node.value)
            return [self.convert(item, f"{path}[{index}]", self._place(item), depth + 1) for index, item in items]
        return self._mapping(node, Block(path=path, place=place), depth)

    def _mapping(self, node: MappingNode, block: Block, depth: int) -> Block:
        inherited: list[Any] = []
        for key_node, value in node.value:
            key, place = key_node.value, self._place(key_node)
            if not isinstance(key_node, ScalarNode):
                raise ConfigError(f"{place}: a key must be a plain name. Look for stray brackets or braces.")
            if key_node.tag == _CORE + "merge":
                parts = value.value if isinstance(value, SequenceNode) else [value]
                inherited += [self.convert(part, block.path, place, depth + 1) for part in parts]
                continue
            earlier, block.places[key] = block.places.get(key), place
            if earlier:
                block.warn(key, f"is repeated (first on line {earlier.rpartition(':')[2]}); the last value counts.")
            block[key] = self.convert(value, block.path_to(key), place, depth + 1)
        for base in inherited:
            if not isinstance(base, Block):
                raise block.error("<<", f"must name a mapping to merge, not {shorten(base)}.")
            for key in [key for key in base if key not in block]:
                block[key], block.places[key] = base[key], base.places[key]
        return block

    def _place(self, node: Any) -> str:
        return self._path if isinstance(self._path, str) else f"{self._path}:{node.start_mark.line + 1}"
