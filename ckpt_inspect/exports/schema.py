"""The mapping file's JSON Schema. Run this module to update the ops that it lists."""

from __future__ import annotations

import json
from pathlib import Path

from ..ops import KINDS, Op

PATH = Path(__file__).with_name("mapping.schema.json")
_OPS_START = '      "oneOf": [\n'


def schema_text() -> str:
    """The stored schema, with its last part written anew from the ops."""
    head = PATH.read_text("utf-8").rpartition(_OPS_START)[0]
    rows = ",\n".join(f"        {json.dumps(_op_schema(kind))}" for kind in KINDS.values())
    return f"{head}{_OPS_START}{rows}\n      ]\n    }}\n  }}\n}}\n"


def _op_schema(kind: type[Op]) -> dict[str, object]:
    arguments = {key: value.schema for key, value in {**kind.required, **kind.optional}.items()}
    return {
        "properties": {"op": {"const": kind.name}, **arguments},
        "required": ["op", *kind.required],
        "additionalProperties": False,
    }


if __name__ == "__main__":
    PATH.write_text(schema_text(), "utf-8")
