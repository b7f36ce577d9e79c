"""Strategies in MindSpore's own classes, and rank files that MindSpore cuts and loads."""

import json
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore.train.node_strategy_pb2 import ParallelStrategyMap

from tests.builders import noise

WEIGHTS = {
    "embed.embedding_table": noise(16, 8),
    "up.weight": noise(24, 8),
    "up.bias": noise(24),
    "down.weight": noise(8, 24, dtype="float16"),
    "experts.weight": noise(8, 4, 6),
    "norm.gamma": noise(8),
    "global_step": np.array([12], np.int32),
}


def laid_out(devices, **maps):
    """Each value is a tensor_map, or that with the optimizer's shard step and size."""
    names = {name.split(".")[0] + "_bias" * name.endswith("bias"): name for name in WEIGHTS}
    return {
        names[short]: (devices, *(how if isinstance(how, tuple) else (how, 0, 0)))
        for short, how in maps.items()
    }


TENSOR = laid_out([2], embed=[0, -1], up=[0, -1], up_bias=[0], down=[-1, 0], norm=[-1])
DATA_AND_TENSOR = laid_out([2, 2], embed=[0, -1], up=[0, -1], down=[-1, 0], experts=[0, -1, -1])
STRATEGIES = {
    "tensor": [TENSOR],
    "replicas": [DATA_AND_TENSOR],
    "mesh": [laid_out([2, 3], up=[0, 1], down=[1, 0], experts=[-1, 1, 0], up_bias=[0])],
    "optimizer": [laid_out([2, 2], up=([0, -1], 2, 2), down=([-1, 0], 2, 2), norm=[-1])],
    "optimizer groups": [laid_out([4, 2], up=([0, -1], 2, 2), embed=([0, -1], 2, 4))],
    "inner optimizer": [laid_out([2, 2, 2], up=([2, -1], 1, 4), down=([-1, 1], 1, 2))],
    "two cuts of one axis": [laid_out([2, 2, 2], up=[[0, 2], [1]], embed=[[2, 1], [-1]])],
    "pipeline": [
        laid_out([2], embed=[0, -1], up=[0, -1], up_bias=[0], experts=[0, -1, -1]),
        laid_out([2], embed=[0, -1], down=[-1, 0], norm=[-1]),
    ],
}


def strategy_file(path, stages, only=None):
    """Merged, or as a rank of the stage `only` writes it. The suffix chooses protobuf or JSON."""
    is_merged = only is None and len(stages) > 1
    layouts = {
        f"{number}-" * is_merged + name: layout
        for number, stage in enumerate(stages)
        if only in (None, number)
        for name, layout in stage.items()
    }
    operators = {f"op{n}": n for n in range(len(stages)) if only in (None, n)}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes((_json if path.suffix == ".json" else _protobuf)(operators, layouts))
    return path


def _protobuf(operators, layouts):
    root = ParallelStrategyMap(current_stage=1)
    for name, stage in operators.items():
        root.parallel_strategy_item.add(node_name=name).parallel_strategys.stage = stage
    for name, (devices, tensor_map, step, size) in layouts.items():
        layout = root.parallel_layout_item.add(param_name=name).parallel_layouts
        layout.dev_matrix.add(dim=devices)
        for axes in tensor_map if isinstance(tensor_map[0], list) else [tensor_map]:
            layout.tensor_map.add(dim=axes)
        layout.param_split_shape.add()
        layout.indices_offset.add()
        layout.field, layout.opt_weight_shard_step, layout.opt_weight_shard_size = 0, step, size
    return root.SerializeToString()


def _json(operators, layouts):
    keys = ("dev_matrix", "tensor_map", "opt_weight_shard_step", "opt_weight_shard_size")
    root = {
        "current_stage": 1,
        "parallel_strategy_item": {name: {"stage": stage} for name, stage in operators.items()},
        "parallel_layout_item": {
            name: dict(zip(keys, layout, strict=True), field=0) for name, layout in layouts.items()
        },
    }
    return json.dumps(root).encode()


def save(path, arrays, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = [{"name": name, "data": ms.Tensor(array)} for name, array in arrays.items()]
    ms.save_checkpoint(tensors, str(path), format=path.suffix[1:], **options)
    return path


def load(path, **options):
    loaded = ms.load_checkpoint(str(path), format=path.suffix[1:], **options)
    return {name: value.asnumpy() for name, value in loaded.items()}


def cut_by_mindspore(run, strategy, weights=WEIGHTS):
    """Writes run/rank_N/netN.ckpt."""
    whole = run.parent / f"whole-{run.name}"
    save(whole / "rank_0" / "net.ckpt", weights)
    ms.transform_checkpoints(str(whole), str(run), "net", None, str(strategy))
    return run


def rank_file(run, rank):
    (path,) = (run / f"rank_{rank}").iterdir()
    return path


def mindformers_step(step):
    """Four ranks. The weight is cut unevenly on both axes, and the ranks hold it out of order."""
    weight, gamma = noise(5, 6), noise(6)
    tiles = [weight[:3, :3], weight[:3, 3:], weight[3:, :3], weight[3:, 3:]]
    stored = {str(("gamma", (0,))): []}
    for rank, tile in enumerate([0, 2, 1, 3]):
        model, optimizer = (
            f"net-{kind}-{rank:07}-0000004.safetensors" for kind in ("model", "opt")
        )
        save(step / model, {"w": tiles[tile].copy(), "gamma": gamma})
        save(step / optimizer, {"adam_m.w": tiles[tile] * 2})
        stored[str(("w", (tile,)))] = [{"file_name": model}]
        stored[str(("adam_m.w", (tile,)))] = [{"file_name": optimizer}]
        stored[str(("gamma", (0,)))].append({"file_name": model})
    whole = {"w": weight, "gamma": gamma, "adam_m.w": weight * 2}
    entries = {
        name: {"global_shape": a.shape, "axis_fragmentations": [a.ndim] * a.ndim, "properties": {}}
        for name, a in whole.items()
    }
    index = {"state_dict_metadata": entries, "storage_data": stored}
    (step / "metadata.json").write_text(json.dumps(index))
    (step / "common.json").write_text('{"global_step": 7}')
    return whole
