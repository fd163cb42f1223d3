"""OHL on CIFAR-10 at a size that two CPU cores finish in under half an hour.

jaxaug run --config=configs/cifar10_cpu.py --workdir=runs/cifar10_cpu
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="cifar10", model="small", search="ohl")
    config.data.cutout = 0  # So short a run underfits already.
    config.search.num_replicas = 2
    config.train.epochs = 24
    config.train.batch_size = 128
    config.train.learning_rate = 0.1
    config.train.warmup_epochs = 0.5
    return config
