"""Holds output to the published JSON Schemas. Those allow unknown fields, but here every field must be declared."""

import functools
import json
from importlib import resources

from jsonschema import Draft202012Validator


@functools.cache
def schema_of(name):
    return json.loads(resources.files("looptrace.schemas").joinpath(f"{name}.schema.json").read_text())


def _closed(schema):
    return schema | {"additionalProperties": False}


def conforming(name, document):
    schema = _closed(schema_of(name))
    schema["$defs"] = {key: _closed(each) for key, each in schema["$defs"].items()}
    errors = Draft202012Validator(schema).iter_errors(json.loads(json.dumps(document, allow_nan=False)))
    faults = [f"{error.json_path}: {error.message[:200]}" for error in errors]
    assert not faults, f"looptrace/schemas/{name}.schema.json does not allow: {faults[:5]}"
    return document
