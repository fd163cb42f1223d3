"""The fastest form on a CPU of each kind of convolution, and of its two gradients."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxaug._xla.arrays import from_stored
from jaxaug._xla.convolutions import winograd
from jaxaug._xla.convolutions.blocks import Padding, padded, summed_in_blocks
from jaxaug.devices import replicas

_STEPS = ("window_strides", "lhs_dilation", "rhs_dilation")


def channels_last(parameters: dict[str, Any], lhs: Array, rhs: Array) -> Array:
    last, spatial = lhs.ndim - 1, range(1, lhs.ndim - 1)
    image, kernel = (0, last, *spatial), (last, last - 1, *range(last - 1))
    parameters = parameters | {"dimension_numbers": lax.ConvDimensionNumbers(image, kernel, image)}
    convolve = functools.partial(lax.conv_general_dilated_p.bind, **parameters)
    result = jax.eval_shape(convolve, lhs, rhs)
    is_weight_gradient = (
        lhs.ndim == 4
        and result.shape[1] * result.shape[2] <= min(49, rhs.shape[0] * rhs.shape[1])
        and parameters["lhs_dilation"] == (1, 1)
        and parameters["feature_group_count"] == 1
    )
    is_plain = (
        lhs.dtype == rhs.dtype == result.dtype == jnp.float32
        and all(parameters[name] == (1, 1) for name in _STEPS)
        and parameters["feature_group_count"] == parameters["batch_group_count"] == 1
    )
    if is_plain and rhs.shape[:2] == (3, 3) and max(*lhs.shape[1:3], *result.shape[1:3]) <= 2:
        return _by_tap(parameters["padding"], result.shape, lhs, rhs)
    if is_weight_gradient:
        images, errors = lhs.transpose(3, 1, 2, 0), rhs.transpose(2, 0, 1, 3)
        product = functools.partial(_weight_gradient, parameters, result.shape[1:3])
        if is_plain and result.shape[1:3] == (3, 3) and winograd.cost(len(lhs), errors.shape) < 1:
            product = functools.partial(winograd.weight_gradient, parameters["padding"])
        gradient = replicas.summed_over_batch(product, images, errors)
        return gradient.transpose(2, 0, 1, 3).astype(result.dtype)
    if is_plain and rhs.shape[:2] == (3, 3) and winograd.cost(lhs.shape[3], result.shape) < 1:
        convolve = functools.partial(winograd.convolve, parameters["padding"])
        return replicas.over_batch(convolve, lhs, rhs)
    strides = parameters["lhs_dilation"]
    is_depthwise = rhs.shape[-2] == 1 and rhs.shape[-1] == lhs.shape[-1]
    if is_depthwise and strides == (1, 1) and parameters["batch_group_count"] == 1:
        return _depthwise(parameters, result.shape, lhs, rhs).astype(result.dtype)
    if strides == (2, 2) and parameters["window_strides"] == parameters["rhs_dilation"] == (1, 1):
        return _by_phase(parameters, result.shape, lhs, rhs).astype(result.dtype)
    # The barriers keep XLA from folding the transposes back into the convolution.
    return lax.optimization_barrier(convolve(*lax.optimization_barrier((lhs, rhs))))


def _by_tap(padding: Padding, shape: tuple[int, ...], lhs: Array, rhs: Array) -> Array:
    """For an image smaller than the filter: each tap times just the pixels that it meets.

    Most of its products would be with the padding, and rearranging the filter would take longer.
    """
    total = jnp.zeros(shape, lhs.dtype)
    for tap in np.ndindex(rhs.shape[:2]):
        shifts = [i - low for i, (low, _) in zip(tap, padding, strict=True)]
        sizes = zip(shifts, lhs.shape[1:3], shape[1:3], strict=True)
        rows, columns = (slice(max(s, 0), max(s, 0, min(n, out + s))) for s, n, out in sizes)
        if (met := lhs[:, rows, columns]).size:
            leads = [max(-shift, 0) for shift in shifts]
            borders = zip(leads, met.shape[1:3], shape[1:3], strict=True)
            total += padded(met @ rhs[tap], *((low, out - low - n) for low, n, out in borders))
    return total


def _depthwise(parameters: dict[str, Any], shape: tuple[int, ...], lhs: Array, rhs: Array) -> Array:
    """A filter on each channel alone, as a weighted sum of shifted views."""
    (step_y, step_x), (tap_y, tap_x) = parameters["window_strides"], parameters["rhs_dilation"]

    def weighted_sum(wide: Array, taps: Array) -> Array:
        views = (
            wide[:, i * tap_y :: step_y, j * tap_x :: step_x][:, : shape[1], : shape[2]]
            * taps[i, j]
            for i, j in itertools.product(*map(range, taps.shape[:2]))
        )
        return functools.reduce(jnp.add, views)

    wide = padded(lhs, *parameters["padding"])
    return from_stored(weighted_sum, wide[:, : shape[1], : shape[2]], wide, rhs)


def _by_phase(parameters: dict[str, Any], shape: tuple[int, ...], lhs: Array, rhs: Array) -> Array:
    """The input gradient of a stride-2 layer, without multiplying by the zeros between pixels.

    Even and odd rows and columns of the result each use their own taps, so it is four small
    convolutions, interleaved.
    """
    halves = [-(-side // 2) for side in shape[1:3]]

    def phase(*parities: int) -> Array:
        leads = [
            low - parity for (low, _), parity in zip(parameters["padding"], parities, strict=True)
        ]
        taps = rhs[leads[0] % 2 :: 2, leads[1] % 2 :: 2]
        if not taps.size:
            return jnp.zeros((shape[0], *halves, shape[3]), lhs.dtype)
        sizes = zip(leads, halves, taps.shape, lhs.shape[1:], strict=False)
        padding = tuple((lead // 2, half + k - 1 - n - lead // 2) for lead, half, k, n in sizes)
        return channels_last(parameters | {"lhs_dilation": (1, 1), "padding": padding}, lhs, taps)

    rows = [jnp.concatenate([phase(row, 0), phase(row, 1)], axis=3) for row in (0, 1)]
    whole = jnp.stack(rows, axis=2).reshape(shape[0], 2 * halves[0], 2 * halves[1], shape[3])
    return whole[:, : shape[1], : shape[2]]


def _weight_gradient(
    parameters: dict[str, Any],
    taps: tuple[int, ...],
    images: Float[Array, "B H W C"],
    errors: Float[Array, "B h w O"],
) -> Float[Array, "tap_rows tap_columns c O"]:
    """Sums, over the batch, each tap's view of the images times the errors."""
    _, height, width, outputs = errors.shape
    groups = parameters["batch_group_count"]
    (tap_y, tap_x), (step_y, step_x) = parameters["window_strides"], parameters["rhs_dilation"]
    (top, bottom), sides = parameters["padding"]
    # Moving the errors up and down in place of the images copies 3 + 3 views and not 9.
    shifts_errors = (tap_y, step_y, groups) == (1, 1, 1) and 2 * images.shape[3] > outputs
    rows = images.shape[1] if shifts_errors else height

    def product(x: Array, e: Array) -> Array:
        x = padded(x, (0, 0) if shifts_errors else (top, bottom), sides)
        views = [
            x[:, i * tap_y :: step_y, j * tap_x :: step_x][:, :rows, :width]
            for i, j in itertools.product(range(1 if shifts_errors else taps[0]), range(taps[1]))
        ]
        if groups > 1:
            stacked = jnp.stack(views).reshape(len(views), -1, groups, x.shape[3] // groups)
            return jnp.einsum("tpgc,pgo->tcgo", stacked, e.reshape(-1, groups, outputs // groups))
        if shifts_errors:
            shifts = (i - top for i in range(taps[0]))
            e = jnp.concatenate([padded(e, (s, rows - height - s), (0, 0)) for s in shifts], -1)
        x = jnp.concatenate(views, -1)
        return x.reshape(-1, x.shape[3]).T @ e.reshape(-1, e.shape[3])

    total = summed_in_blocks(product, images, errors)
    if shifts_errors:
        return total.reshape(taps[1], -1, taps[0], outputs).transpose(2, 0, 1, 3)
    return total.reshape(*taps, -1, outputs)
