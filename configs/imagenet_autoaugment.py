"""AutoAugment's search on reduced ImageNet.

Published for ResNet-50 under the paper's policy: 77.6% top-1 accuracy and 93.8% top-5. Pass the
policy.json as --policy to train on all of ImageNet.

jaxaug run --config=configs/imagenet_autoaugment.py --workdir=runs/imagenet_autoaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="reduced_imagenet", model="wrn-40-2", search="autoaugment")
    config.data.image_size = 64
    config.train.epochs = 200
    config.train.batch_size = 120
    config.train.learning_rate = 0.1
    config.search.trials = 15_000
    config.search.child_images = 6000
    return config
