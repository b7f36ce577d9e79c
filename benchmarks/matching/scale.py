"""Time and memory on mixtures of experts: python -m benchmarks.matching.scale."""

import resource
import time

import ckpt_inspect as ci
from ckpt_inspect.checkpoint import Checkpoint
from ckpt_inspect.tensor import Tensor

EXPERTS, WIDTH, HIDDEN = 256, 1024, 384
ATTENTION = {"q_proj": "wq", "k_proj": "wk", "v_proj": "wv", "o_proj": "wo"}
EXPERT = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}


def true_pairs(blocks, experts=EXPERTS):
    """Source name, target name and shape."""
    yield "model.embed_tokens.weight", "tok_embeddings.embedding_table", (32000, WIDTH)
    for block in range(blocks):
        old, new = f"model.layers.{block}", f"blocks.{block}"
        yield f"{old}.input_layernorm.weight", f"{new}.attention_norm.gamma", (WIDTH,)
        for one, other in ATTENTION.items():
            yield f"{old}.self_attn.{one}.weight", f"{new}.attention.{other}.weight", (WIDTH, WIDTH)
        yield f"{old}.post_attention_layernorm.weight", f"{new}.ffn_norm.gamma", (WIDTH,)
        yield f"{old}.mlp.gate.weight", f"{new}.moe.router.weight", (experts, WIDTH)
        for expert in range(experts):
            for one, other in EXPERT.items():
                shape = (WIDTH, HIDDEN) if other == "w2" else (HIDDEN, WIDTH)
                yield (
                    f"{old}.mlp.experts.{expert}.{one}.weight",
                    f"{new}.moe.experts.{expert}.{other}.weight",
                    shape,
                )


def checkpoints(pairs):
    source = [Tensor(old, shape, "bfloat16") for old, _, shape in sorted(pairs)]
    target = [Tensor(new, shape, "bfloat16") for _, new, shape in pairs]
    return Checkpoint(source, framework="torch"), Checkpoint(target, framework="mindspore")


def main():
    print("| tensors | right | time | peak memory |\n|---|---|---|---|")
    for blocks in (16, 65, 181):
        pairs = list(true_pairs(blocks))
        source, target = checkpoints(pairs)
        start = time.process_time()
        mapping = ci.propose(source, target)
        seconds = time.process_time() - start
        right = sum(mapping[new].sources == (old,) for old, new, _ in pairs)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {len(pairs):,} | {right:,} | {seconds:.1f} s | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
