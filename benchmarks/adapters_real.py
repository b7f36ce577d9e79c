"""Port two published models whose weights need arithmetic, and compare their outputs.

    python benchmarks/adapters_real.py

Downloads 650 MB from the Hugging Face Hub. Exits with 1 if an output differs.
"""

import copy
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

import ckpt_inspect as ci

TOLERANCE = 1e-4  # of the largest logit


def download(name):
    return snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])


def port(title, source, blank, inputs, wanted, folder):
    """Through a written file, with no answer given. Returns whether the logits agree."""
    mapping, out = ci.propose(source, blank), folder / "ported.safetensors"
    if mapping.counts()["review"] or mapping.counts()["unmapped"]:
        print(f"{title}: needs answers, {mapping}")
        return False
    ci.convert(source, mapping, out, force=True, progress=False)
    target = copy.deepcopy(blank).eval()
    target.load_state_dict(load_file(out), strict=False)
    gap = difference(target(inputs).logits, wanted)
    print(f"{title}: logits differ by {gap:.1e} of the largest. {mapping}")
    return gap < TOLERANCE


def difference(found, wanted):
    return float((found - wanted).abs().max() / wanted.abs().max())


def wav2vec2(folder):
    path = download("facebook/wav2vec2-base-960h")
    model = transformers.Wav2Vec2ForCTC.from_pretrained(path, mask_time_prob=0.0).eval()
    blank = transformers.Wav2Vec2ForCTC(model.config)
    convolution = blank.wav2vec2.encoder.pos_conv_embed.conv
    torch.nn.utils.parametrize.remove_parametrizations(convolution, "weight")
    sound = torch.randn(1, 16000)
    yield port("wav2vec2 into plain convolutions", path, blank, sound, model(sound).logits, folder)


def smollm2(folder):
    path = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokens = torch.randint(49152, (1, 16))
    for kind, options in (("LoRA", {}), ("DoRA", {"use_dora": True})):
        base = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        blank, before = type(base)(base.config), base(tokens).logits
        config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", **options)
        model = peft.get_peft_model(base, config).eval()
        for parameter in model.parameters():  # in place of training
            if parameter.requires_grad:
                parameter += 0.02 * torch.randn_like(parameter)
        model.save_pretrained(folder / kind)
        wanted = model(tokens).logits
        print(f"SmolLM2 without its {kind}: logits differ by {difference(before, wanted):.1e}")
        merged = ci.open(path, adapter=folder / kind)
        yield port(f"SmolLM2, {kind} as a folder", merged, blank, tokens, wanted, folder)
        yield port(f"SmolLM2, {kind} in a live model", model, blank, tokens, wanted, folder)


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as temporary:
        results = [ok for ports in (wav2vec2, smollm2) for ok in ports(Path(temporary))]
    sys.exit(not all(results))
