"""ResNet-18 in MindSpore, under the names that MindSpore's models use."""

from mindspore import nn, ops


def conv(inputs, outputs, size, stride=1):
    # The default, pad_mode="same", pads unevenly when the stride is 2. torch never does.
    return nn.Conv2d(inputs, outputs, size, stride, pad_mode="pad", padding=size // 2)


class BasicBlock(nn.Cell):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = conv(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = conv(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.down_sample = nn.Identity()
        if stride > 1:
            projection = conv(inputs, outputs, 1, stride)
            self.down_sample = nn.SequentialCell(projection, nn.BatchNorm2d(outputs))

    def construct(self, x):
        y = ops.relu(self.bn1(self.conv1(x)))
        return ops.relu(self.bn2(self.conv2(y)) + self.down_sample(x))


def stage(inputs, outputs, stride):
    return nn.SequentialCell(BasicBlock(inputs, outputs, stride), BasicBlock(outputs, outputs, 1))


class ResNet18(nn.Cell):
    """With no classes, it gives the features that the classifier would get."""

    def __init__(self, channels=3, classes=1000):
        super().__init__()
        self.conv1 = conv(channels, 64, 7, 2)
        self.bn1 = nn.BatchNorm2d(64)
        self.max_pool = nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
        self.layer1 = stage(64, 64, 1)
        self.layer2 = stage(64, 128, 2)
        self.layer3 = stage(128, 256, 2)
        self.layer4 = stage(256, 512, 2)
        self.classifier = nn.Dense(512, classes) if classes else nn.Identity()

    def construct(self, images):
        x = self.max_pool(ops.relu(self.bn1(self.conv1(images))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.classifier(x.mean((2, 3)))
