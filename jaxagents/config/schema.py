"""The JSON Schema of a config, with which editors complete it. `python -m jaxagents.config.schema` writes the file."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from jaxagents.config.behavior import AUTO, OUR_TRAINERS, SIGNALS
from jaxagents.config.parameters import SAMPLERS
from jaxagents.config.search import Range
from jaxagents.config.settings import RunSettings

PATH = Path(__file__).with_name("schema.json")
_OUR_SIGNALS = dict(SIGNALS)  # Before any plugin adds to them.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema() -> dict[str, Any]:
    """Pydantic describes each section. This adds what the sections settle in code: which of them goes where."""
    sections: list[Any] = [RunSettings, *OUR_TRAINERS.values(), *_OUR_SIGNALS.values(), *SAMPLERS.values()]
    _, generated = models_json_schema([(each, "validation") for each in sections], schema_generator=_Generator)
    definitions = _as_yaml_is_read(generated["$defs"])
    for definition in definitions.values():
        definition["additionalProperties"] = False
        definition.pop("description", None)  # The classes' docstrings are not meant for users.

    behavior = definitions["BehaviorSettings"]
    behavior["properties"]["trainer_type"] = {"type": "string", "examples": [AUTO, *OUR_TRAINERS], "default": "ppo"}
    behavior["properties"]["hyperparameters"] = {"type": "object"}
    choices = {name: _reference(section) for name, section in OUR_TRAINERS.items()}
    choices[AUTO] = {"anyOf": [choices["ppo"], choices["nsac"]]}
    behavior["allOf"] = [_if_then("trainer_type", name, "hyperparameters", each) for name, each in choices.items()]
    signals = {name: _reference(section) for name, section in _OUR_SIGNALS.items()}
    behavior["properties"]["reward_signals"] = {"type": "object", "properties": signals}

    sampler = definitions["Sampler"]
    sampler["properties"] = {"sampler_type": {"enum": list(SAMPLERS)}, "sampler_parameters": {"type": "object"}}
    sampler["allOf"] = [
        _if_then("sampler_type", name, "sampler_parameters", _reference(section)) for name, section in SAMPLERS.items()
    ]
    value = [{"type": "number"}, {"$ref": "#/$defs/Sampler"}]
    definitions["Lesson"]["properties"]["value"] = {"anyOf": value}
    root = definitions.pop("RunSettings")
    root["properties"]["environment_parameters"] = {
        "type": ["object", "null"],
        "additionalProperties": {"anyOf": [*value, {"$ref": "#/$defs/Parameter"}]},
    }
    dimension = {"anyOf": [{"type": "array", "minItems": 1}, _reference(Range), {"$ref": "#/$defs/Space"}]}
    definitions["Space"] = {"type": "object", "additionalProperties": dimension}
    root["properties"]["tune"] = {"$ref": "#/$defs/Space"}
    for unused in ("Hyperparameters", "SamplerParameters"):
        del definitions[unused]
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A config of jaxagents"}
    return root | header | {"$defs": definitions}


def _reference(section: type) -> dict[str, Any]:
    return {"$ref": f"#/$defs/{section.__name__}"}


def _if_then(key: str, value: str, other_key: str, other: dict[str, Any]) -> dict[str, Any]:
    return {
        "if": {"properties": {key: {"const": value}}, "required": [key]},
        "then": {"properties": {other_key: other}},
    }


def _as_yaml_is_read(node: Any) -> Any:
    """Gives bounds their standard names, which pydantic cannot do behind a validator. Text may look like a number."""
    if isinstance(node, list):
        return list(map(_as_yaml_is_read, node))
    if not isinstance(node, dict):
        return node
    if node.get("type") == "string" and "enum" not in node and "const" not in node:
        return {key: item for key, item in node.items() if key != "pattern"} | {"type": ["string", "number"]}
    names = _BOUNDS | {"multiple_of": "multipleOf"}
    return {names.get(key, key): _as_yaml_is_read(item) for key, item in node.items()}


if __name__ == "__main__":
    PATH.write_text(json.dumps(schema(), indent=1) + "\n", encoding="utf-8")
