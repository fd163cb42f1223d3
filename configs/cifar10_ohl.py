"""The paper's OHL on CIFAR-10. Published test error: ResNet-18 3.29%, WRN-28-10 2.61%.

jaxaug run --config=configs/cifar10_ohl.py --workdir=runs/ohl
jaxaug run --config=configs/cifar10_ohl.py --workdir=runs/ohl_wrn --model=wrn-28-10
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="cifar10", model="resnet18", search="ohl")
    config.search.estimator = "reinforce"
    config.search.num_replicas = 8
    config.search.eta_theta = 0.05
    config.train.epochs = 300
    config.train.batch_size = 256
    config.train.learning_rate = 0.2
    return config
