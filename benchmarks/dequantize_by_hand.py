"""The usual torch script for block-scaled float8: python dequantize_by_hand.py SOURCE OUT"""

import os
import sys

import torch
from safetensors.torch import load_file, save_file

state, plain = load_file(sys.argv[1]), {}
for name, codes in state.items():
    if (scale := state.get(f"{name}_scale_inv")) is not None:
        blocks = codes.float().view(scale.shape[0], 128, scale.shape[1], 128)
        plain[name] = (blocks * scale[:, None, :, None]).view(codes.shape).to(torch.bfloat16)
save_file(plain, sys.argv[2])
os.sync()
