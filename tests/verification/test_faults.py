"""Each planted fault is found at its layer and explained; those of a mapping are repaired."""

from dataclasses import replace

import pytest

import ckpt_inspect as ci
from tests.verification.faults import FAULTS, TRIPLES, changed
from tests.verification.ports import FAMILIES, port

# This tries every alternative in vain; benchmarks/verify.py runs it.
SLOW = {"LSTM bias"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_correct_port_passes_in_both_directions(family):
    source, target, inputs, mapping = port(family)
    mapping = changed("*", lambda entry: replace(entry, status="review"))(mapping)
    result = ci.verify(source, target, inputs, mapping)
    assert result.ok and result.first_divergence is None and not result.changes
    assert result.repaired.counts()["confirmed"] == len(mapping)

    ci.load_into(target, source, result.repaired)
    assert ci.verify(target, type(source)().eval(), inputs, result.repaired.invert()).ok


@pytest.mark.parametrize("fault", [f for f in FAULTS if f.name not in SLOW], ids=str)
def test_a_fault_is_located_and_explained(fault):
    result = ci.verify(*fault.planted())
    assert not result.ok
    assert result.first_divergence.target == fault.where
    assert fault.word in result.first_divergence.cause
    assert (result.repaired is not None) == bool(fault.edits)
    assert (result.first_divergence.fault == "mapping") == bool(fault.edits)


@pytest.mark.parametrize("fault", TRIPLES, ids=str)
def test_three_faults_at_once_are_repaired(fault):
    planted, truth = fault.planted(), port(fault.family)
    result = ci.verify(*planted)
    assert len(result.divergences) == 3
    assert set(result.changes) == set(planted.mapping.changes(truth.mapping))
    assert ci.verify(*planted._replace(mapping=result.repaired)).ok


def test_a_repair_is_carried_to_the_siblings():
    fault = next(f for f in FAULTS if f.name == "every square matrix")
    result = ci.verify(*fault.planted())
    assert len(result.divergences) == 1
    assert result.first_divergence.entries == ("blocks.0.attn.out.weight",)
    assert result.changes == tuple(f"blocks.{i}.attn.out.weight" for i in range(3))


def test_repairs_before_a_fault_in_the_code_are_kept():
    fault = next(f for f in FAULTS if f.name == "position table")
    broken = port("Gpt", "GELU call")
    result = ci.verify(*broken._replace(mapping=fault.edits[0](broken.mapping)))
    assert [d.arose for d in result.divergences] == ["in the layer", "between layers"]
    assert result.repaired is None
    assert result.mapping["positions.embedding_table"].ops == ()


def test_without_a_mapping_one_is_proposed_and_repaired():
    result = ci.verify(*port("Rotary")[:3])
    assert ci.verify(*port("Rotary")._replace(mapping=result.repaired)).ok


def test_without_time_to_repair_the_layer_is_still_found():
    result = ci.verify(*FAULTS[0].planted(), repair_seconds=0)
    assert (result.first_divergence.target, result.repaired) == ("fc2", None)
    assert "unknown" in result.first_divergence.cause


def test_the_result_shows_a_verdict_a_table_and_a_plot():
    result = ci.verify(*FAULTS[0].planted())
    html = result._repr_html_()
    assert "diverges at fc2" in html and "image/png" in html and "Changed entries (1)" in html
    wrong = result.to_frame().query("verdict == 'differs'").iloc[0]
    assert (wrong.target, wrong.value) == ("fc2", "output")
    assert result.plot().axes[0].get_title() == "first seen at fc2"
