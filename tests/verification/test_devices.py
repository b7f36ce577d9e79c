"""What models on a GPU need, as far as a CPU can show it."""

import subprocess
import sys

import numpy as np
import torch
from torch import nn

import ckpt_inspect as ci
from tests.verification.foreign_ports import STEPS, trained

# torch's switches cannot be made untouched again, so they get a process of their own.
SWITCHES = """
import numpy, torch, ckpt_inspect as ci
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

def switches():
    return [x.fp32_precision for x in (matmul, cudnn.conv, cudnn.rnn)], cudnn.benchmark

class Probe(torch.nn.Linear):
    def forward(self, x):
        assert switches() == (["ieee"] * 3, False), switches()
        assert is_mixed or not (cudnn.allow_tf32 or matmul.allow_tf32)
        return super().forward(x)

def check():
    before = switches()
    ci.record(Probe(2, 2), numpy.ones((1, 2)))
    assert switches() == before

is_mixed = False
check()
torch.set_float32_matmul_precision("medium")
cudnn.benchmark = True
check()
assert (torch.get_float32_matmul_precision(), cudnn.allow_tf32) == ("medium", True)
cudnn.rnn.fp32_precision, is_mixed = "ieee", True
check()
"""


def test_tf32_is_off_during_a_run_and_as_it_was_after():
    done = subprocess.run([sys.executable, "-c", SWITCHES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.fc = nn.LSTM(6, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, steps, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(steps, lengths, batch_first=True)
        return self.fc(self.rnn(packed)[0].data)


def test_a_packed_sequence_is_replayed():
    source, inputs = trained(Packed()), (STEPS, np.array([5, 2]))
    result = ci.port(source, target := Packed(), inputs)
    assert result.ok, result
    ci.load_into(target, source, result.mapping)
    assert torch.equal(target.rnn.weight_hh_l0, source.rnn.weight_hh_l0)
