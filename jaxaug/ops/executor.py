"""The one executor: runs a plan of ops, drawn for each image, on a batch.

Its forms give the same pixels. `vmap(lax.switch)` would run every op on every image, so a CPU loops
over the images and runs only the op that each drew. An accelerator wants no such loop, so there
each slot is one warp, one look-up table and one blend over the whole batch. The forms that do this
differ only in how they index; `forms.py` chooses among them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped, UInt32

from jaxaug._xla import barrier, gather
from jaxaug.ops import affine, forms
from jaxaug.ops.builtin import IDENTITY
from jaxaug.ops.forms import Form
from jaxaug.ops.indexing import Indexing
from jaxaug.ops.kinds import REGISTRY, Blend, Draw, General, Image, Op, Tone, Warp, blend
from jaxaug.spec import geometry, units
from jaxaug.spec.policy import Sampling, luma
from jaxaug.trees import static


class Layout(NamedTuple):
    """What is fixed about a plan besides its ops, for a policy of independent factors."""

    warp: tuple[str, ...] = ()
    """The parts of the one warp that comes before the slots."""
    reflects: bool = False
    """Whether that warp reflects the image at its borders, where it would show the fill."""
    last: tuple[int, ...] = ()
    """Each of the last slots holds this op or the identity, so no other need be run there."""
    only_last: frozenset[int] = frozenset()
    """The ops that no other slot holds."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """What to do to each of B images, in each of L slots. `op` indexes `ops`."""

    op: Int[Array, "B L"]
    value: Float[Array, "B L"]
    seed: UInt32[Array, "B L"]
    fill: Int[Array, " 3"]
    ops: tuple[Op, ...] = static()
    sampling: Sampling = static()
    warp: Float[Array, "B G"] | None = None
    """The value of each of the layout's G parts."""
    layout: Layout = static(Layout())

    def per_image(self, function: Callable[[Any], Any]) -> "Plan":
        """The plan with a function applied to each array that has a row for every image."""
        own = {name: getattr(self, name) for name in ("op", "value", "seed", "warp")}
        return dataclasses.replace(self, **jax.tree.map(function, own))

    def of_image(self, row: int) -> list[tuple[str, float]]:
        """What is done to one image, as `jaxaug.pillow.Transform.draw` gives it."""
        parts = zip(
            self.layout.warp, () if self.warp is None else self.warp[row].tolist(), strict=True
        )
        slots = zip(self.op[row].tolist(), self.value[row].tolist(), strict=True)
        warp = [(units.WARP + op, value) for op, value in parts if value != geometry.neutral(op)]
        return warp + [(self.ops[op].name, value) for op, value in slots if op]

    @property
    def pairs_images(self) -> bool:
        return any(isinstance(op, General) and op.needs_partner for op in self.ops)

    def for_masks(self, fill: Int[Array, ""] | int) -> "Plan":
        """The same geometry and nothing else, with no label ever blended into another."""
        ops = tuple(op if op.moves_pixels else IDENTITY for op in self.ops)
        return dataclasses.replace(self, ops=ops, sampling="nearest", fill=jnp.full(1, fill))


class _Job(NamedTuple):
    """One image with its slots. A batch of jobs has a leading axis on every field."""

    image: Shaped[Array, "H W C"]
    op: Int[Array, " L"]
    value: Float[Array, " L"]
    seed: UInt32[Array, " L"]
    fill: Shaped[Array, " C"]
    partner: Image | None
    warp: Any
    """The values of the layout's warp, if it has one, and then the matrix that they make."""


def execute(
    images: Shaped[Array, "B H W C"],
    plan: Plan,
    *,
    partners: Shaped[Array, "B H W C"] | None = None,
    form: Form | None = None,
) -> Shaped[Array, "B H W C"]:
    """Runs a plan. SamplePairing's partner is the image before, unless `partners` are given."""
    forms.check(form)
    has_slots = plan.op.shape[1] and any(op is not IDENTITY for op in plan.ops)
    if not len(images) or not (has_slots or plan.layout.warp):
        return images
    batch, channels = images.shape[0], images.shape[3]
    fill = plan.fill if plan.fill.size == channels else luma(*plan.fill)
    fill = jnp.broadcast_to(jnp.asarray(fill).astype(images.dtype), (batch, channels))
    if partners is None and plan.pairs_images:
        partners = jnp.roll(images, 1, axis=0)
    # Changes no pixel. Under shard_map, it marks the images as varying wherever their draws do.
    images = jnp.where((plan.op if has_slots else plan.warp)[0, 0] < 0, images, images)  # type: ignore[index]
    run = functools.partial(_in_form, form, plan.ops, plan.sampling, plan.layout)
    return _foldable(run)(_Job(images, plan.op, plan.value, plan.seed, fill, partners, plan.warp))


def _in_form(
    form: Form | None, ops: tuple[Op, ...], sampling: Sampling, layout: Layout, jobs: _Job
) -> Array:
    timed = (*ops, REGISTRY["rotate"]) if layout.warp else ops
    form = form or forms.choose(_for_trial, timed, sampling, jobs.image.shape)
    matrices = None
    if layout.warp:
        merge = functools.partial(affine.merged, layout.warp)
        matrices = barrier(jax.vmap(merge, (0, None, None))(jobs.warp, *jobs.image.shape[1:3]))
    indexing = forms.indexing(form, *jobs.image.shape[1:3])

    def warped(job: _Job) -> Image:
        matrix, fill = job.warp, None if layout.reflects else job.fill
        return (
            affine.warp(job.image, matrix, fill, sampling, indexing.read) if matrix else job.image
        )

    jobs = jobs._replace(warp=matrices)
    if form == "looped":
        return _looped(ops, sampling, warped, jobs)
    return _batched(form, ops, sampling, layout, warped, jobs)


def _for_trial(
    form: Form, ops: tuple[Op, ...], sampling: Sampling, images: Array, op: Array, value: Array
) -> Array:
    plan = Plan(op, value, jnp.zeros(op.shape, jnp.uint32), jnp.full(3, 128), ops, sampling)
    return execute(images, plan, form=form)


def _foldable(run: Callable[[_Job], Array]) -> Callable[[_Job], Array]:
    """Makes a caller's `vmap` lengthen the batch, where it would otherwise run every op."""
    foldable = jax.custom_batching.custom_vmap(run)

    @foldable.def_vmap
    def fold(size: int, mapped: Sequence[_Job], jobs: _Job) -> tuple[Array, bool]:
        def merge(array: Array, is_mapped: bool) -> Array:
            array = array if is_mapped else jnp.broadcast_to(array, (size, *array.shape))
            return array.reshape(-1, *array.shape[2:])

        images = foldable(jax.tree.map(merge, jobs, mapped[0]))
        return images.reshape(size, -1, *images.shape[1:]), True

    return foldable


def _looped(
    ops: tuple[Op, ...], sampling: Sampling, warped: Callable[[_Job], Image], jobs: _Job
) -> Array:
    # All warps share one branch, which is most of what there is to compile.
    warps = {index: op for index, op in enumerate(ops) if isinstance(op, Warp)}
    others = list(dict.fromkeys(op for op in ops if not isinstance(op, Warp)))
    branch_of = [len(others) if isinstance(op, Warp) else others.index(op) for op in ops]
    branches = gather(jnp.array(branch_of, jnp.int32), jobs.op)
    height, width = jobs.image.shape[1:3]
    choose = functools.partial(_matrix, warps, height, width)
    matrices = jax.vmap(jax.vmap(choose))(jobs.op, jobs.value) if warps else None

    def run_job(job: _Job, branches: Array, matrices: affine.Affine | None) -> Array:
        def run_slot(image: Array, slot: tuple[Array, Array, Array, Any]) -> tuple[Array, None]:
            branch, value, seed, matrix = slot
            draw = Draw(value, seed, job.fill, sampling, job.partner)
            functions: list[Callable] = [functools.partial(op.apply, draw=draw) for op in others]
            if warps:
                functions.append(lambda image: affine.warp(image, matrix, job.fill, sampling))
            return jax.lax.switch(branch, functions, image), None

        return jax.lax.scan(run_slot, warped(job), (branches, job.value, job.seed, matrices))[0]

    return jax.lax.map(lambda args: run_job(*args), (jobs, branches, matrices))


def _batched(
    form: Form,
    ops: tuple[Op, ...],
    sampling: Sampling,
    layout: Layout,
    warped: Callable[[_Job], Image],
    jobs: _Job,
) -> Array:
    batch, height, width, _ = jobs.image.shape
    indexing, piece = forms.indexing(form, height, width), forms.dense_piece(height, width)

    def among(indices: set[int]) -> tuple[Op, ...]:
        return tuple(op if index in indices else IDENTITY for index, op in enumerate(ops))

    def run_job(job: _Job) -> Array:
        def run_slot(own: tuple[Op, ...], image: Array, slot: Any) -> tuple[Array, None]:
            op, value, seed = slot
            draw = Draw(value, seed, job.fill, sampling, job.partner)
            return barrier(_without_branching(own, indexing, op, image, draw)), None

        slots, free = (job.op, job.value, job.seed), len(job.op) - len(layout.last)
        run_free = functools.partial(run_slot, among(set(range(len(ops))) - layout.only_last))
        image = jax.lax.scan(run_free, warped(job), [x[:free] for x in slots], unroll=2)[0]
        for slot, only in enumerate(layout.last, free):
            image, _ = run_slot(among({only}), image, [x[slot] for x in slots])
        return image

    if form == "batched" or batch <= piece:
        return jax.vmap(run_job)(jobs)
    return jax.lax.map(run_job, jobs, batch_size=piece)


def _without_branching(
    ops: tuple[Op, ...], indexing: Indexing, drawn: Array, image: Image, draw: Draw
) -> Image:
    """Applies `ops[drawn]`. Every stage that belongs to another kind of op changes nothing."""

    def of_kind(kind: type) -> dict[int, Any]:
        return {i: op for i, op in enumerate(ops) if isinstance(op, kind) and op is not IDENTITY}

    def table(op: Tone, wanted: Array) -> Array:
        return op.table(image, draw.value, lambda image: indexing.histogram(image, wanted))

    result = image
    if warps := of_kind(Warp):
        matrix = _matrix(warps, image.shape[0], image.shape[1], drawn, draw.value)
        result = affine.warp(result, barrier(matrix), draw.fill, draw.sampling, indexing.read)
    if tones := of_kind(Tone):
        tables = {i: table(op, drawn == i) for i, op in tones.items()}
        ramp = jnp.arange(256, dtype=jnp.uint8)[:, None]
        result = indexing.look_up(_select(drawn, tables, ramp), result)
    if blends := of_kind(Blend):
        base = _select(drawn, {i: op.base(image) for i, op in blends.items()}, result)
        result = blend(base, result, draw.value).astype(jnp.uint8)
    return _select(drawn, {i: op.apply(image, draw) for i, op in of_kind(General).items()}, result)


def _matrix(
    warps: dict[int, Warp], height: int, width: int, drawn: Array, value: Array
) -> affine.Affine:
    matrices = {i: op.matrix(value, height, width) for i, op in warps.items()}
    return _select(drawn, matrices, affine.identity())


def _select(drawn: Array, candidates: dict[int, Any], otherwise: Any) -> Any:
    for index, candidate in candidates.items():
        where = functools.partial(jnp.where, drawn == index)
        otherwise = jax.tree.map(where, candidate, otherwise)
    return otherwise
