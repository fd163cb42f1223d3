"""AutoAugment's search on CIFAR-10, then WRN-28-10. Published test accuracy: 97.4%.

jaxaug run --config=configs/cifar10_autoaugment.py --workdir=runs/cifar10_autoaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="cifar10", model="wrn-28-10", search="autoaugment")
    config.train.epochs = 200
    config.train.batch_size = 128
    config.train.learning_rate = 0.1
    config.train.with_validation = True
    config.search.trials = 15_000
    config.search.child_model = "wrn-40-2"
    config.search.child_images = 4000
    config.search.child_epochs = 120
    return config
