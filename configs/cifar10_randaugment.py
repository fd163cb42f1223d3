"""RandAugment's grid on CIFAR-10 with WRN-28-10. Published: N = 3, M = 5, test accuracy 97.3%.

jaxaug run --config=configs/cifar10_randaugment.py --workdir=runs/cifar10_randaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="cifar10", model="wrn-28-10", search="randaugment")
    config.train.epochs = 200
    config.train.batch_size = 128
    config.train.learning_rate = 0.1
    config.train.with_validation = True
    config.search.num_ops = (1, 2, 3)
    config.search.magnitudes = (3, 5, 7, 9, 11)
    return config
