"""Write a step in DeepSpeed's layout with torch."""

import math

import torch

SHAPES = [{"embed.weight": (9, 7), "up.weight": (5, 7)}, {"up.bias": (5,), "one": (1,)}]


def weights(step):
    torch.manual_seed(step)
    trained = {name: torch.randn(shape) for group in SHAPES for name, shape in group.items()}
    others = {"frozen": torch.randn(3, 3).half(), "offset": torch.randn(7).half().float()}
    return trained | others | {"head.weight": trained["embed.weight"], "count": torch.tensor(3)}


def shares(values, ranks, multiple=1):
    size = math.ceil(values.numel() / ranks / multiple) * multiple
    return torch.nn.functional.pad(values.flatten(), (0, size * ranks - values.numel())).split(size)


def flat_groups(whole, stage, ranks, padding):
    """For each rank, its buffers."""
    if stage == 3:
        cut = [shares(whole[name], ranks) for group in SHAPES for name in group]
        flat = [torch.cat(own) for own in zip(*cut, strict=True)]
        return [[own[:3].clone(), own[3:].clone()] for own in flat]
    groups = []
    for group in SHAPES:
        flat = torch.cat([p for n in group for p in (whole[n].flatten(), torch.zeros(padding))])
        size = len(shares(flat, ranks, 2)[0])  # the alignment at the end is not saved
        groups.append([flat[rank * size :][:size].clone() for rank in range(ranks)])
    return list(map(list, zip(*groups, strict=True)))


def save_step(run, stage, ranks, step=1, padding=0):
    folder, whole = run / f"global_step{step}", weights(step)
    folder.mkdir(parents=True)
    (run / "latest").write_text(folder.name)
    buffers = {"offset": whole["offset"].half(), "count": whole["count"]}
    module = {name: torch.zeros(0) if stage == 3 else t.half() for name, t in whole.items()}
    for rank, flat in enumerate(flat_groups(whole, stage, ranks, padding)):
        frozen = shares(whole["frozen"], ranks)[rank].clone() if stage == 3 else whole["frozen"]
        model = {
            "module": module | buffers,
            "buffer_names": list(buffers),
            "param_shapes": [{n: torch.Size(s) for n, s in group.items()} for group in SHAPES],
            "frozen_param_shapes": {"frozen": whole["frozen"].shape},
            "frozen_param_fragments": {"frozen": frozen},
            "shared_params": {"head.weight": "embed.weight"},
            "global_steps": step,
        }
        if stage == 1:
            model |= {"frozen_param_shapes": None, "frozen_param_fragments": None}
        inner = {"state": {0: {"step": torch.tensor(float(step))}}, "param_groups": [{}]}
        state = {"zero_stage": stage, "partition_count": ranks if stage == 3 else [ranks] * 2}
        start = f"zero_pp_rank_{rank}_"
        if stage == 3:
            state |= {"fp32_flat_groups": flat, "optimizer_state_dict": inner}
        else:
            state |= {"single_partition_of_fp32_groups": flat, "base_optimizer_state": inner}
            state["param_alignment_paddings"] = [[padding] * len(group) for group in SHAPES]
        torch.save(model, folder / f"{start * (stage == 3)}mp_rank_00_model_states.pt")
        torch.save({"optimizer_state_dict": state}, folder / f"{start}mp_rank_00_optim_states.pt")
    return folder
