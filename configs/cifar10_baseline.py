"""The baselines of OHL's paper, trained on all 50,000 images. Published test error, in percent:

                 ResNet-18   WRN-28-10
    crop_flip      4.66        3.87
    cutout         3.62        3.08
    autoaugment    3.46        2.68

jaxaug run --config=configs/cifar10_baseline.py:cutout --workdir=runs/cutout
"""

import jaxaug


def get_config(baseline="cutout"):
    if baseline not in ("crop_flip", "cutout", "autoaugment"):
        raise jaxaug.InputError(f"Choose crop_flip, cutout or autoaugment, not {baseline!r}.")
    config = jaxaug.make_config(data="cifar10", model="resnet18", search="none")
    config.data.val_size = 0
    config.data.cutout = 0 if baseline == "crop_flip" else 16
    if baseline == "autoaugment":
        config.policy.name = "auto_augment"
        config.policy.dataset = "cifar10"
    config.train.epochs = 300
    config.train.batch_size = 256
    config.train.learning_rate = 0.2
    return config
