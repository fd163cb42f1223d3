"""Any published result, as DATA,MODEL,METHOD. The run states its figure. See docs/recipes.md.

jaxaug run --config=configs/published.py:cifar10,wrn-28-10,autoaugment --workdir=runs/aa
"""

import jaxaug


def get_config(cell="cifar10,wrn-28-10,autoaugment"):
    data, model, method, *_ = *cell.split(",", 2), "", ""
    return jaxaug.recipes.recipe(data, model, method)
