"""What a checkpoint is made of: weights, their moving average, optimizer state and the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..dtypes import Shape, is_integer
from ..tensor import Tensor
from .numbered_slots import numbered_slots


class Part(NamedTuple):
    """`kind` is weights, ema, optimizer, counter, mask, adapter or training.

    `owner` is the parameter that a slot or an average follows, and `slot` says which slot it is.
    """

    kind: str
    owner: str | None = None
    slot: str | None = None


def _whole(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[./])(?:{words})(?::\d+)?(?=$|[./])", re.IGNORECASE)


def _last(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[./])_?(?:{words})(?::\d+)?$", re.IGNORECASE)


_FIRST_MOMENT = "moment1|adam_m|exp_avg|adamw?|adamweightdecayoptimizer|lamb_m|mu|m"
_SECOND_MOMENT = "moment2|adam_v|exp_avg_sq|adamw?_1|adamweightdecayoptimizer_1|lamb_v|nu|v"
_VELOCITY = "moments|momentum|momentum_buffer|velocity|trace"
_OTHER_SLOTS = (
    r"accum|accum_update|accu_grads|mean_square|mean_grad|moment|vhat|max_exp_avg_sq|square_avg"
    r"|rmsprop(?:_\d)?|adagrad|adadelta(?:_1)?|adafactor_v[rc]?|exp_avg_sq_(?:row|col)|stat"
)
_SLOTS = {"first moment": _FIRST_MOMENT, "second moment": _SECOND_MOMENT, "velocity": _VELOCITY}
_SLOT = _whole("|".join((*_SLOTS.values(), _OTHER_SLOTS)))
_PADDLE_SLOT = re.compile(r"_(moment[12]?|velocity|beta[12]_pow_acc|fp32_master)_\d+$")
_OPTIMIZER = _whole(
    r"optimizers?(?:_\w+)?|optim(?:_state\w*)?|opt_state|OPTIMIZER_SLOT|param_states|moment[12]"
    r"|moments|adam_[mv]|lamb_[mv]|exp_avg(?:_sq)?|momentum_buffer"
)
_AVERAGE = re.compile(
    r"(?:^|[./])(?:\w*_ema|ema(?:_model|_state_dict|_state|_params|_weights)?|shadow(?:_params)?"
    r"|exponentialmovingaverage|averaged_model|swa_model)(?=$|[./])|(?:^|(?<=[./]))ema_",
    re.IGNORECASE,
)
_ADAPTER = _whole(r"lora_(?:embedding_)?[ab]|lora_(?:up|down|magnitude_vector)|original_module")
_COUNTER = _last("num_batches_tracked")
_TRAINING = _last(
    r"global_step|steps?|step_num|epoch|epoch_num|cur_(?:epoch|step)_num|iter|iterations?"
    r"|learning_rate|lr|momentum|beta[12]_power|(?:current_)?loss_scale(?:_value)?|scale_sense"
    r"|(?:current|last_overflow)_iterator_step|good_steps|save_counter|n_averaged|num_updates|decay"
)
_RANDOM_STATE = _whole(r"\w*rng_states?|random_states?|seed_generator\w*|lr_schedulers?")
_MASK = _last(
    r"\w*mask|masked_bias|position_ids|token_type_ids|\w*index|\w*_idxs|inv_freq|(?:cos|sin)_cached"
    r"|freqs_(?:cis|cos|sin)|rope\.freqs|rope_freqs\.weight|relative_coords_table|float_tensor"
    r"|(?:key|value)_(?:past|cache)"
)
_INDEX = re.compile(r"\.[0-9]+(?=\.)")
_SQUASH = re.compile(r"[^A-Za-z0-9]|:\d+$")
_WRAPPER_DEPTH = 3
_WEIGHTS = Part("weights")


def classify(tensors: Mapping[str, Tensor]) -> dict[str, Part]:
    """The part that each tensor belongs to, in the checkpoint's order."""
    parts, marked = {}, []
    known: dict[object, tuple[Part, bool]] = {}  # repeated blocks share the answer
    for name, tensor in tensors.items():
        key = (_INDEX.sub(".0", name), tensor.shape, tensor.dtype)
        if key not in known:
            known[key] = _by_name(name, tensor), bool(_marks(name))
        parts[name], is_marked = known[key]
        if is_marked and parts[name].kind in ("weights", "optimizer", "counter", "mask"):
            marked.append(name)
    if not marked:
        return parts
    averages = {name for name in marked if _average(name)}
    owners = _Owners(
        [t for n, t in tensors.items() if parts[n].kind != "optimizer" and n not in averages]
    )
    for name in marked:
        in_optimizer = parts[name].kind == "optimizer"
        for mark in _marks(name):
            is_average = mark.re is _AVERAGE
            # Short words such as `v` name layers too, so they need the exact name of an owner.
            if owner := owners.find(tensors[name], mark, loosely=in_optimizer or is_average):
                slot = None if is_average else _slot_name(mark[0])
                parts[name] = Part("ema" if is_average else "optimizer", owner, slot)
                break
    weights = [tensor for name, tensor in tensors.items() if parts[name].kind == "weights"]
    for name, owner, word in numbered_slots(tensors, weights):
        parts[name] = Part("optimizer", owner, _slot_name(word))
    return parts


def has_adapters(names: Iterable[str]) -> bool:
    return any(_ADAPTER.search(name) for name in names if "lora" in name.lower())


def _marks(name: str) -> list[re.Match[str]]:
    return [*_SLOT.finditer(name), *_PADDLE_SLOT.finditer(name), *_average(name)]


def _average(name: str) -> list[re.Match[str]]:
    return list(_AVERAGE.finditer(name)) if re.search("(?i)ema|avera|shadow|swa", name) else []


def _by_name(name: str, tensor: Tensor) -> Part:
    leaf = name[max(name.rfind("."), name.rfind("/"), 0) :]
    if _OPTIMIZER.search(name) or _PADDLE_SLOT.search(leaf):
        return Part("optimizer")
    if _COUNTER.search(leaf):
        return Part("counter")
    is_schedule = leaf.endswith(("learning_rate", "lr"))
    if (_TRAINING.search(leaf) and (tensor.size == 1 or is_schedule)) or _RANDOM_STATE.search(name):
        return Part("training")
    if _ADAPTER.search(name):
        return Part("adapter")
    if _MASK.search(name[-40:]) or _is_causal_mask(leaf, tensor.shape):
        return Part("mask")
    if tensor.size == 1 and is_integer(tensor.dtype) and len(tensor.shape) == 0:
        return Part("counter")
    return _WEIGHTS


def _is_causal_mask(leaf: str, shape: Shape) -> bool:
    return leaf == ".bias" and len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3] > 1


def _slot_name(mark: str) -> str:
    word = re.sub(r"^[./_]|:\d+$|(?<=[a-z\d])_0$", "", mark).lower()
    return next((slot for slot, words in _SLOTS.items() if re.fullmatch(words, word)), word)


class _Owners:
    """Finds the parameter whose name is left when a slot's or an average's mark is taken out."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._exact = {tensor.name.removesuffix(":0"): tensor for tensor in tensors}
        self._by_ending: dict[tuple[str, Shape], str] = {}

    def find(self, tensor: Tensor, mark: re.Match[str], *, loosely: bool) -> str | None:
        name = tensor.name
        at_an_end = mark.start() == 0 or mark.end() == len(name)
        rest = (name[: mark.start()] + name[mark.end() :]).lstrip("./").removesuffix(":0")
        owner = self._exact.get(rest)
        if owner and owner.shape == tensor.shape and (at_an_end or loosely):
            return owner.name
        if not loosely:
            return None
        if not self._by_ending:
            endings = [(e, t) for t in self._exact.values() for e in enumerate(_endings(t.name))]
            for (_, ending), known in sorted(endings, key=lambda item: item[0][0]):
                self._by_ending.setdefault((ending, known.shape), known.name)
        rest = _OPTIMIZER.sub("", rest).lstrip("./")
        found = (self._by_ending.get((ending, tensor.shape)) for ending in _endings(rest))
        return next(filter(None, found), None)


def _endings(name: str) -> Iterator[str]:
    """The name without its separators, then without each of its first wrappers too."""
    pieces = re.split(r"[./]+", name)
    for skipped in range(min(_WRAPPER_DEPTH + 1, max(len(pieces) - 1, 1))):
        yield _SQUASH.sub("", "".join(pieces[skipped:]))
