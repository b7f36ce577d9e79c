"""A copied `config.json` must not call plain weights quantised: loaders would look for scales."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from ...encodings.quantisation import CONFIG_KEYS
from ...encodings.schemes.unknown_quantisation import may_be_codes
from ...errors import CheckpointError
from ...tensor import Tensor
from ...text import decode, parse_json


def plain_config(path: Path, written: Iterable[Tensor]) -> str | None:
    """Its text without the quantisation, if it has one and no codes are written."""
    if any(may_be_codes(t.name, t) or ".quant_state." in t.name for t in written):
        return None
    try:
        config = parse_json(decode(path.read_bytes(), path.name), path.name)
    except CheckpointError:
        return None
    sections = [config, config.get("text_config")] if isinstance(config, dict) else []
    removed = [s.pop(key, None) for s in sections if isinstance(s, dict) for key in CONFIG_KEYS]
    return json.dumps(config, indent=2) + "\n" if any(removed) else None
