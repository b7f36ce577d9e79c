"""Port ResNet-50 where the sides divide values between kernels and norms, and compare logits.

KERAS_BACKEND=torch python -m benchmarks.folded_norms. It needs keras and mindcv.
"""

import tempfile
from pathlib import Path

import keras
import mindcv
import mindspore as ms
import numpy as np
import torch
from transformers import ResNetForImageClassification

import ckpt_inspect as ci

IMAGES = np.random.default_rng(0).standard_normal((2, 3, 224, 224), "float32")


def mindcv_resnet(epsilon, strides_first=False):
    """With the pooling of torch and Keras. Keras strides in a block's first convolution."""
    net = mindcv.create_model("resnet50")
    net.max_pool = ms.nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
    for stage in (net.layer2, net.layer3, net.layer4) if strides_first else ():
        block = stage[0]
        inputs, width = block.conv1.in_channels, block.conv1.out_channels
        block.conv1 = ms.nn.Conv2d(inputs, width, 1, stride=2)
        block.conv2 = ms.nn.Conv2d(width, width, 3, pad_mode="pad", padding=1)
    for _, cell in net.cells_and_names():
        if isinstance(cell, ms.nn.BatchNorm2d):
            cell.eps = epsilon
            cell.bn_infer.add_prim_attr("epsilon", epsilon)
    net.update_parameters_name()
    return net.set_train(False)


def keras_resnet(pretrained, path):
    """The pretrained weights, with a bias in each convolution and its norm's mean moved by it."""
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    backbone = pretrained.resnet
    units = {"conv1": backbone.embedder.embedder}
    for stage, blocks in enumerate(backbone.encoder.stages, 2):
        for index, block in enumerate(blocks.layers, 1):
            parts = enumerate([block.shortcut, *block.layer])
            units |= {f"conv{stage}_block{index}_{at}": unit for at, unit in parts}
    for name, unit in units.items():
        if state := [tensor.numpy() for tensor in unit.state_dict().values()]:
            kernel, gamma, beta, mean, variance, _ = state
            bias = random.standard_normal(len(mean), "float32") * np.sqrt(variance)
            model.get_layer(f"{name}_conv").set_weights([kernel.transpose(2, 3, 1, 0), bias])
            model.get_layer(f"{name}_bn").set_weights([gamma, beta, mean + bias, variance])
    kernel, bias = (tensor.numpy() for tensor in pretrained.classifier.state_dict().values())
    model.get_layer("predictions").set_weights([kernel.T, bias])
    model.save(path)
    return model.predict(IMAGES.transpose(0, 2, 3, 1), verbose=0)


def report(label, source, net, wanted):
    mapping = ci.propose(source, net)
    ci.load_into(net, source, mapping, accept_review=True)
    error = np.abs(net(ms.Tensor(IMAGES)).asnumpy() - wanted).max() / np.abs(wanted).max()
    print(f"{label}: {mapping!r}, largest error {error:.1e} of the largest logit")


def main():
    pretrained = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in ("resnet.keras", "resnet.h5"):
            path = Path(folder, name)
            wanted = keras_resnet(pretrained, path)
            report(name, path, mindcv_resnet(1.001e-5, strides_first=True), wanted)
        path, images = Path(folder, "resnet.onnx"), torch.from_numpy(IMAGES)
        for dynamo in (False, True):
            torch.onnx.export(pretrained, (images,), path, dynamo=dynamo, verbose=False)
            wanted = pretrained(images).logits.numpy()
            report(f"ONNX, dynamo={dynamo}", path, mindcv_resnet(1e-5), wanted)
            target = ResNetForImageClassification(pretrained.config).eval()
            mapping = ci.propose(path, target)
            ci.load_into(target, path, mapping, accept_review=True)
            error = np.abs(target(images).logits.numpy() - wanted).max() / np.abs(wanted).max()
            print(f"  into Transformers: {mapping!r}, {error:.1e}")


if __name__ == "__main__":
    main()
