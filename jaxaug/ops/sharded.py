"""Runs the executor on a batch that is spread over devices."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, PartitionSpec
from jaxtyping import Array

from jaxaug.ops.executor import Plan, execute
from jaxaug.ops.forms import Form


def execute_by_shard(images: Array, plan: Plan, form: Form | None = None) -> Array:
    """Lets each device run its own images, which JAX cannot work out for a loop over them."""
    sharding = jax.typeof(images).sharding
    mesh = sharding.mesh
    automatic, explicit = mesh.auto_axes, AxisType.Explicit in mesh.axis_types
    shards = math.prod(mesh.shape[axis] for axis in automatic)
    if not explicit and (not automatic or len(images) % shards):
        return execute(images, plan, form=form)
    rows = PartitionSpec(sharding.spec[0] if explicit else tuple(automatic))
    layout = dataclasses.replace(plan.per_image(lambda _: rows), fill=PartitionSpec())  # type: ignore[arg-type]
    if explicit:
        images, plan = jax.tree.map(
            lambda array, spec: jax.reshard(array, sharding.update(spec=spec)),
            (images, plan),
            (rows, layout),
        )

    def run(images: Array, plan: Plan) -> Array:
        partners = None
        if plan.pairs_images and rows[0]:
            count = jax.lax.axis_size(rows[0])
            onward = [(shard, (shard + 1) % count) for shard in range(count)]
            partners = jnp.concatenate(
                [jax.lax.ppermute(images[-1:], rows[0], onward), images[:-1]]
            )
        return execute(images, plan, partners=partners, form=form)

    by_shard = jax.shard_map(
        run,
        mesh=mesh,
        in_specs=(rows, layout),
        out_specs=rows,
        axis_names={*mesh.axis_names} - {*mesh.manual_axes},
        check_vma=False,
    )
    return by_shard(images, plan)
