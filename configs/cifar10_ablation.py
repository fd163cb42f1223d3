"""The paper's two ablations with ResNet-18, each with three seeds and the controls.

jaxaug sweep --config=configs/cifar10_ablation.py:eta --workdir=runs/cifar10_ablation --dry-run
jaxaug sweep --config=configs/cifar10_ablation.py:replicas --workdir=runs/cifar10_ablation

The paper has 3.29% test error at N = 8. The grids' values are ours. Both can share a directory.
"""

import jaxaug

GRIDS = {
    "eta": {"search.eta_theta": (0.01, 0.025, 0.05, 0.1, 0.2), "search.num_replicas": (8,)},
    "replicas": {"search.eta_theta": (0.05,), "search.num_replicas": (2, 4, 8, 16)},
}


def get_config(ablation="eta"):
    if ablation not in GRIDS:
        raise jaxaug.InputError(f"Choose eta or replicas, not {ablation!r}.")
    config = jaxaug.make_config(data="cifar10", model="resnet18", search="ohl")
    config.train.epochs = 300
    config.train.batch_size = 256
    config.train.learning_rate = 0.2
    return config


def get_sweep(ablation="eta"):
    return {"grid": GRIDS[ablation], "seeds": 3}
