"""Pairs in which names, numbers, order and shapes do not all say the same."""

from itertools import pairwise

import pytest

import ckpt_inspect as ci
from ckpt_inspect.checkpoint import Checkpoint
from ckpt_inspect.tensor import Tensor
from tests.matcher.models import WIDTH, WORDS, dense, norm
from tests.matcher.test_proposals import propose


def conv(name, inputs, outputs, size=3):
    return {f"{name}.weight": (outputs, inputs, size, size), f"{name}.bias": (outputs,)}


def joined(parts):
    return {name: shape for part in parts for name, shape in part.items()}


def encoder(prefix, blocks=3):
    return joined(
        dense(f"{prefix}.{i}.attention.qkv", WIDTH, 3 * WIDTH)
        | dense(f"{prefix}.{i}.ffn.up", WIDTH, 2 * WIDTH)
        | dense(f"{prefix}.{i}.ffn.down", 2 * WIDTH, WIDTH)
        for i in range(blocks)
    )


def source_of(mapping, target):
    return " ".join(name.rpartition(".")[0] for name in mapping[target].sources)


def assert_paired(mapping, pairs, status=None):
    assert {new: source_of(mapping, f"{new}.weight") for new in pairs} == pairs
    if status:
        assert {mapping[f"{new}.weight"].status for new in pairs} == {status}


@pytest.mark.parametrize(
    ("old", "new"), [("lat", "lat."), ("fpn_output", "outputs."), ("p", "out")]
)
@pytest.mark.parametrize("swap", [False, True])
def test_numbers_that_fall_in_the_file_are_believed_over_the_order_but_not_surely(old, new, swap):
    stem = conv("stem", 3, 8) | conv("body", 8, 16)
    source = stem | joined(conv(f"{old}{i}", 16, 16) for i in (7, 6, 5))
    target = stem | joined(conv(f"{new}{i}", 16, 16) for i in (0, 1, 2))
    pairs = {f"{new}0": f"{old}5", f"{new}2": f"{old}7"}
    if swap:
        source, target, pairs = target, source, {b: a for a, b in pairs.items()}
    assert_paired(propose(source, target), pairs, "review")


def test_an_exact_shape_beats_an_equal_name_that_needs_a_transpose():
    def block(i, first, second, inner):
        layers = dense(f"h.{i}.{first}", WIDTH, 80, bias=False)
        layers |= dense(f"h.{i}.{inner}", WIDTH, 80, bias=False)
        return layers | dense(f"h.{i}.{second}", 80, WIDTH, bias=False) | norm(f"h.{i}.ln", WIDTH)

    source = joined(block(i, "p1", "back", "p2") for i in range(3))
    target = joined(block(i, "p1", "p2", "p3") for i in range(3))
    mapping = propose(source, target)
    assert_paired(mapping, {"h.1.p2": "h.1.back", "h.1.p3": "h.1.p2"}, "review")
    assert mapping["h.1.p2.weight"].ops == ()


@pytest.mark.parametrize(
    "head", ["lm_head", "head", "cls.predictions.transform", "generator_predictions", "mlm"]
)
@pytest.mark.parametrize("pooler", ["pooler", "classifier", "bert.pooler", "sequence_summary"])
def test_a_pretraining_heads_dense_layer_is_not_sure_to_be_a_new_pooler(head, pooler):
    shared = {"embed_tokens.weight": (WORDS, WIDTH)} | encoder("layers")
    source = shared | dense(f"{head}.dense", WIDTH, WIDTH) | norm(f"{head}.norm", WIDTH)
    source |= dense(f"{head}.decoder", WIDTH, WORDS)
    target = shared | dense(f"{pooler}.dense", WIDTH, WIDTH) | dense("classifier.out", WIDTH, 3)
    assert propose(source, target)[f"{pooler}.dense.weight"].status != "sure"


def test_bare_parameters_fill_layers_of_their_name():
    words = {"q": "query_map", "k": "key_map", "v": "value_map", "o": "output_map"}
    source = {f"h.{i}.mix.{old}": (WIDTH, WIDTH) for i in range(2) for old in words}
    target = {
        f"h_{i}/mix/{new}/vars/0": (WIDTH, WIDTH)
        for i in range(2)
        for new in sorted(words.values())
    }
    mapping = propose(source, target, ("torch", "keras"))
    for old, new in words.items():
        assert mapping[f"h_1/mix/{new}/vars/0"].sources == (f"h.1.mix.{old}",)


@pytest.mark.parametrize("home", ["layers.0.attention.relative_bias", "relative_bias"])
def test_one_source_that_belongs_in_every_block_is_offered_to_each(home):
    source = encoder("layers") | {f"{home}.weight": (20, 4)}
    target = encoder("h") | {f"h.{i}.attention.rel_pos.weight": (20, 4) for i in range(3)}
    mapping = propose(source, target)
    assert_paired(mapping, {f"h.{i}.attention.rel_pos": home for i in (1, 2)}, "review")


def test_a_module_that_the_target_lists_twice_is_filled_twice():
    def head(name):
        return dense(f"{name}.layers.0", WIDTH, 24) | dense(f"{name}.layers.1", 24, 4)

    source = encoder("decoder.layers") | head("box_embed")
    target = encoder("decoder.layers") | head("decoder.box_embed") | head("box_embed")
    pairs = {f"{at}box_embed.layers.1": "box_embed.layers.1" for at in ("", "decoder.")}
    assert_paired(propose(source, target), pairs)


@pytest.mark.parametrize("blocks", [2, 3, 6])
@pytest.mark.parametrize("swap", [False, True])
def test_a_list_for_each_layer_pairs_with_a_list_of_blocks(blocks, swap):
    layers = {"ln_1": norm, "attn": None, "ln_2": norm}

    def layer(kind, name):
        return norm(name, WIDTH) if layers[kind] else dense(name, WIDTH, WIDTH)

    source = joined(layer(kind, f"{kind}.{i}") for kind in layers for i in range(blocks))
    target = joined(layer(kind, f"h.{i}.{kind}") for i in range(blocks) for kind in layers)
    pairs = {f"h.{i}.{kind}": f"{kind}.{i}" for kind in layers for i in range(blocks)}
    if swap:
        source, target, pairs = target, source, {b: a for a, b in pairs.items()}
    assert_paired(propose(source, target), pairs)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_series_with_its_ends_apart_pairs_with_a_whole_one(swap, is_sorted):
    def block(name):
        return dense(f"{name}.mix", WIDTH, WIDTH) | norm(f"{name}.ln", WIDTH)

    names = ["first_layer", *(f"layers.{i}" for i in range(4)), "last_layer"]
    source = joined(map(block, sorted(names) if is_sorted else names))
    target = joined(block(f"layers.{i}") for i in range(6))
    pairs = {
        f"layers.{i}.{x}": f"{name}.{x}" for i, name in enumerate(names) for x in ("mix", "ln")
    }
    if swap:
        source, target, pairs = target, source, {b: a for a, b in pairs.items()}
    assert_paired(propose(source, target), pairs)


def test_a_square_stack_of_experts_is_turned_as_its_sibling_is():
    source = {"mlp.experts.gate_up_proj": (4, 8, 16), "mlp.experts.down_proj": (4, 8, 8)}
    target = {"mlp.experts.gate_up_proj": (4, 16, 8), "mlp.experts.down_proj": (4, 8, 8)}
    mapping = propose(source, target, ("torch", "torch"))
    turn = ({"op": "transpose", "axes": [0, 2, 1]},)
    assert [entry.ops for entry in mapping.entries] == [turn, turn]
    assert mapping["mlp.experts.down_proj"].status == "review"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (dense("proj", WIDTH, 12), dense("proj", WIDTH, 20)),
        (conv("to_rgb", WIDTH, 3), conv("to_rgb", WIDTH, 12)),
        (dense("head.qk", WIDTH, 20), dense("head.q", WIDTH, 10) | dense("other", 7, 7)),
    ],
)
def test_a_last_layer_that_is_not_named_as_a_classifier_is_no_new_head(old, new):
    mapping = propose(encoder("layers") | old, encoder("layers") | new)
    assert mapping[next(iter(new))].status != "keep"


def batch_norm(name, width):
    leaves = ("weight", "bias", "running_mean", "running_var")
    return {f"{name}.{leaf}": (width,) for leaf in leaves}


@pytest.mark.parametrize("order", [list, sorted])
def test_a_batch_norm_goes_with_its_kernel_whatever_its_number(order):
    widths = [3, 8, 16, 16, 32, 32, 32]
    source, target = {}, {}
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        source |= conv(f"net.conv{i}", inputs, outputs)
        source |= batch_norm(f"net.batchnorm{i}", outputs) if i in (2, 4) else {}
        target |= conv(f"body.conv{i + 1}.conv", inputs, outputs)
        target |= batch_norm(f"body.conv{i + 1}.bn", outputs)
    target |= batch_norm("body.bn1", 32)
    mapping = propose({name: source[name] for name in order(source)}, target)
    assert_paired(mapping, {"body.conv3.bn": "net.batchnorm2", "body.conv5.bn": "net.batchnorm4"})


def test_twin_streams_are_told_apart_by_the_one_word_that_differs():
    pairs = {
        f"blocks.{i}.attn.{new}{x}": f"joint.{i}.{old}.attn.{x}"
        for i in range(2)
        for old, new in (("x_stream", "to_"), ("context_stream", "add_"))
        for x in "qkv"
    }
    source = joined(dense(name, WIDTH, WIDTH) for name in sorted(pairs.values()))
    assert_paired(propose(source, joined(dense(name, WIDTH, WIDTH) for name in pairs)), pairs)


def test_a_blocks_own_parameter_is_counted_with_the_blocks():
    source, target = {}, {}
    for i in range(14):
        number = f"_{i}" * (i > 0)
        source[f"layer_scale{number}.gamma"] = (8,)
        source |= dense(f"dense_{2 * i + 1}", 8, 32) | dense(f"dense_{2 * i + 2}", 32, 8)
        block = f"stages.{i // 7}.blocks.{i % 7}"
        target[f"{block}.gamma"] = (8,)
        target |= dense(f"{block}.mlp.fc1", 8, 32) | dense(f"{block}.mlp.fc2", 32, 8)
    mapping = propose(dict(sorted(source.items())), target)
    taken = [mapping[name].sources[0] for name in target if name.endswith("gamma")]
    assert taken == [name for name in source if name.endswith("gamma")]


def test_the_table_of_ggufs_writer_says_which_norm_is_which():
    pairs = {
        f"blk.{i}.{new}": f"transformer.h.{i}.{old}"
        for i in range(2)
        for old, new in (("ln_attn", "attn_norm_2"), ("ln_mlp", "attn_norm"))
    }
    source, target = (
        Checkpoint([Tensor(f"{name}.weight", (8,), "float32") for name in names], framework=kind)
        for names, kind in ((pairs.values(), "torch"), (pairs, "gguf"))
    )
    assert_paired(ci.propose(source, target), pairs)
    assert_paired(ci.propose(target, source), {old: new for new, old in pairs.items()})


def test_numbered_branches_of_one_shape_are_in_doubt_in_every_block():
    source, target = {}, {}
    for i in range(4):
        sizes = [*[(WIDTH, WIDTH)] * 4, (WIDTH, 96), (96, WIDTH)]
        source |= joined(dense(f"stack.{i}.linears.{n}", *size) for n, size in enumerate(sizes))
        target |= joined(dense(f"body.{i}.dense_{n}", *size) for n, size in enumerate(sizes))
    mapping = propose(source, target)
    assert {mapping[f"body.{i}.dense_1.weight"].status for i in range(4)} == {"review"}


def test_norms_that_come_first_go_with_the_kernels_that_they_feed():
    parts = {"c1_a": (8, 16, 1), "c3_b": (16, 16, 3), "c1_c": (16, 8, 1)}
    source, target, pairs = {}, {}, {}
    for i in range(3):
        for n, (old, sizes) in enumerate(parts.items(), start=1):
            old, new = f"units.{i}.{old}", f"units.{i}.layers"
            source |= batch_norm(f"{old}.bn", sizes[0]) | conv(f"{old}.conv", *sizes)
            target |= batch_norm(f"{new}.bn{n}", sizes[0]) | conv(f"{new}.conv{n}", *sizes)
            pairs[f"{new}.bn{n}"] = f"{old}.bn"
    assert_paired(propose(dict(sorted(source.items())), target), pairs)


def test_the_last_layer_of_a_size_on_each_side_is_offered_as_a_guess():
    trunk = {"rel_embedding.weight": (8, 20)} | encoder("encoder.layers")
    mapping = propose(
        norm("rel_embedding.layer_norm", 20) | trunk, trunk | norm("decoder.tail", 20)
    )
    assert_paired(mapping, {"decoder.tail": "rel_embedding.layer_norm"}, "review")


def test_a_renumbered_top_down_path_is_not_sure():
    def series(stem, numbers):
        return {f"{stem}.{n}.conv.weight": (16, 16, 3, 3) for n in numbers}

    def statuses(stem, numbers):
        mapping = propose(series(f"neck.{stem}", numbers), series(f"{stem}.layers", range(4)))
        return {entry.status for entry in mapping.entries}

    assert statuses("fusion", range(1, 5)) == {"review"}
    assert statuses("fusion", range(4)) == statuses("trunk", range(1, 5)) == {"sure"}
