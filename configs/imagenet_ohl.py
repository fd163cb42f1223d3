"""The paper's OHL on ImageNet with ResNet-50. Published top-1 error: 21.07%.

jaxaug run --config=configs/imagenet_ohl.py --workdir=runs/imagenet_ohl
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="imagenet", model="resnet50", search="ohl")
    config.search.estimator = "reinforce"
    config.search.num_replicas = 4
    config.search.eta_theta = 0.05
    config.train.epochs = 150
    config.train.batch_size = 2048
    config.train.learning_rate = 0.8
    config.train.warmup_epochs = 5
    config.train.weight_decay = 1e-4
    config.train.clip_norm = 0
    return config
