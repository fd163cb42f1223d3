"""airbench's run (Jordan, arXiv 2404.00498), in its version with Muon. See docs/results.md.

The published 94.01% is a mean of 200 runs, and averages six views of each test image, as the second
command does.

jaxaug run --config=configs/cifar10_airbench.py --workdir=runs/airbench
jaxaug evaluate runs/airbench --data=cifar10 --tta=both
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="cifar10", model="fast", search="none")
    config.data.val_size = 0
    config.data.pad = 2
    config.data.border = "reflect"
    config.data.alternate_flips = True
    config.data.cutout = 0
    config.model.width = 64
    config.train.epochs = 8
    config.train.batch_size = 2000
    config.train.learning_rate = 0.24
    return config
