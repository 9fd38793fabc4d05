"""Segmentation with MONAI's U-Net, transforms, loader and loss. The scans are made up.

pip install monai
"""

import torch
from monai.data import DataLoader, Dataset
from monai.losses import DiceCELoss
from monai.metrics import compute_dice
from monai.networks.nets import UNet
from monai.transforms import Compose, NormalizeIntensityd, RandCropByPosNegLabeld, RandFlipd

import fedga_secure as fedga


def made_up(count):
    """Noise, with a brighter square somewhere in it."""
    scans = []
    for top, left in torch.randint(20, (count, 2)):
        label = torch.zeros(1, 32, 32)
        label[:, top : top + 12, left : left + 12] = 1
        scans.append({"image": 3 * label + torch.randn(1, 32, 32), "label": label})
    return scans


def dice(logits, labels):
    return compute_dice(logits > 0, labels).nanmean()


if __name__ == "__main__":
    torch.manual_seed(0)
    plain = NormalizeIntensityd("image")
    crop = RandCropByPosNegLabeld(["image", "label"], "label", (24, 24), num_samples=2)
    augmented = Compose([plain, crop, RandFlipd(["image", "label"], 0.5)])
    training = [DataLoader(Dataset(made_up(24), augmented), 2, shuffle=True) for _ in range(3)]
    validation = [DataLoader(Dataset(made_up(4), plain), 1) for _ in range(3)]

    result = fedga.train(
        UNet(2, 1, 1, channels=(8, 16), strides=(2,), num_res_units=1),
        training,
        validation=validation,
        loss=DiceCELoss(sigmoid=True),
        metric=dice,
        training=fedga.Training(lr=0.02, epochs=1),
        rounds=3,
    )
    print(f"held-out Dice: {result.history[-1].mean_fitness:.3f}")
