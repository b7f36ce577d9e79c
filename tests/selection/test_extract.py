import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import noise


def taken(names, *arguments, **options):
    """Target to source, for a checkpoint of vectors with these names."""
    source = dict.fromkeys(names.split(), noise(4)) if isinstance(names, str) else names
    return {e.target: e.sources[0] for e in ci.extract(source, *arguments, **options).entries}


def test_training_state_and_wrappers_go_and_are_accounted_for():
    source = {"network._backbone.fc.weight": noise(4), "global_step": np.int32([5])}
    source |= {"moments.network._backbone.fc.weight": noise(4), "best_acc": np.array(0.9)}
    mapping = ci.extract(source)
    assert list(mapping) == ["fc.weight"]
    assert mapping.unused == {
        "global_step": "training state",
        "moments.network._backbone.fc.weight": "optimizer state",
        "best_acc": "outside the chosen network",
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("state_dict.module.a.w state_dict.module.b.w centers", ["a.w", "b.w"]),
        ("_orig_mod.a.w _orig_mod.b._checkpoint_wrapped_module.w", ["a.w", "b.w"]),
        ("model.a.w model.b.w optimizer.state.0.exp_avg", ["a.w", "b.w"]),
        ("model.model.a.w optimizer.state.0.exp_avg", ["model.a.w"]),
        ("model.a.w model.b.w", ["model.a.w", "model.b.w"]),
        ("network.a.w head.w", ["network.a.w", "head.w"]),
        ("encoder.a.w encoder.b.w", ["encoder.a.w", "encoder.b.w"]),
        ("ema.a.w ema.b.w", ["a.w", "b.w"]),
    ],
)
def test_only_wrappers_are_stripped(names, expected):
    assert list(taken(names)) == expected


def test_a_file_with_an_average_must_be_asked_for_one_part():
    names = "fc.weight bn.moving_mean ema.fc.weight"
    with pytest.raises(ci.CheckpointError, match="'ema' or 'model'"):
        taken(names)
    assert taken(names, "model") == {"fc.weight": "fc.weight", "bn.moving_mean": "bn.moving_mean"}
    assert taken(names, "ema") == {"fc.weight": "ema.fc.weight", "bn.moving_mean": "bn.moving_mean"}


def test_an_average_that_cannot_be_paired_is_not_taken_for_weights():
    names = "model.fc.weight ema.shadow_params.0"
    assert taken(names, "model") == {"fc.weight": "model.fc.weight"}
    assert taken(names, prefix="ema") == {"shadow_params.0": "ema.shadow_params.0"}
    for part in (None, "ema"):
        with pytest.raises(ci.CheckpointError, match="shadow_params"):
            taken(names, part)


def test_the_average_of_one_sub_network():
    names = "state_dict.g.fc.w state_dict.gate.fc.w state_dict_ema.g.fc.w state_dict_ema.gate.fc.w"
    assert taken(names, "model", prefix="g") == {"fc.w": "state_dict.g.fc.w"}
    assert taken(names, "ema", prefix="g.") == {"fc.w": "state_dict_ema.g.fc.w"}
    assert taken(names, prefix="state_dict_ema.g") == {"fc.w": "state_dict_ema.g.fc.w"}


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        ("a.w b.w", {"part": "ema"}, "no moving average"),
        ("a.w b.w", {"part": "a"}, "prefix"),
        ("a.w b.w", {"prefix": "c"}, "It has 'a', 'b'"),
        ("x.a.w y.a.w", {"prefix": "a"}, "several places"),
        ("optimizer.state.0.exp_avg", {}, "no weights"),
        ("a.w ema.a.w shadow.a.w", {"part": "ema"}, "several averages"),
        ("a.w _orig_mod.a.w", {}, "a.w"),
    ],
)
def test_what_cannot_be_extracted_says_why(names, options, cause):
    with pytest.raises(ci.CheckpointError, match=cause):
        taken(names, **options)
