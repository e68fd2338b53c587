"""Compiled loops of the choice loss. They share a file because numba's cache is kept by file."""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from sac_analysis.arrays import Floats, Ints

_FAST: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
_FLOOR = -600.0  # A score this far below a row's best counts as exactly this far below.
_CELLS = 16_384  # Numbers in one tile's tables, so that they stay in cache.
_TAYLOR = tuple(1 / math.factorial(n) for n in range(11, -1, -1))


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2ⁿ, from a float whose last bits hold n + 1023."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(types.int64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), arguments[0].type)

    return types.float64(types.float64), build


@njit(**_FAST)
def _exp(x: float) -> float:
    """exp on [_FLOOR, 0] to 14 digits. Unlike a call to libm, it lets a loop vectorise."""
    x = x if x > _FLOOR else _FLOOR
    rounded = x * 1.4426950408889634 + (2.0**52 + 1023)
    r = x - (rounded - (2.0**52 + 1023)) * 0.6931471805599453
    total = 0.0
    for coefficient in _TAYLOR:
        total = total * r + coefficient
    return total * _power_of_two(rounded)


@njit(cache=True, **_FAST)
def include(
    z: Floats, zeros: Floats, mass: Floats, budget: bool, ratio: Floats, take: Floats
) -> None:
    """Turn scores into weighted probabilities of being in the set, in place.

    z is (k + 1, n), a column a row of the problem. Its last line stands for each of ``zeros`` (n,)
    tools that score 0. mass[b] is a row's weight on sets of size b, and is used up; under a budget,
    mass[0] is its whole weight. ratio[b] returns e_b / e_(b−1) of exp(z − ratio[0]). take is
    (k × largest size, n) scratch.

    Tools join one at a time. Going forward, take holds the chance that the newest is in a set of
    size b among those so far; going back, the weight flows through those chances. Only ratios and
    probabilities are formed, so no size of set overflows.
    """
    k, n, top = z.shape[0] - 1, z.shape[1], mass.shape[0] - 1
    for t in range(n):
        z[k, t] = 0.0 if zeros[t] > 0 else -np.inf
        ratio[0, t] = z[k, t]
    for j in range(k):
        for t in range(n):
            ratio[0, t] = z[j, t] if z[j, t] > ratio[0, t] else ratio[0, t]
    for j in range(k + 1):
        for t in range(n):
            z[j, t] = _exp(z[j, t] - ratio[0, t])
    for b in range(1, top + 1):
        for t in range(n):
            ratio[b, t] = z[k, t] * (zeros[t] - b + 1) / b if zeros[t] >= b else 0.0

    if top == 1 and not budget:  # Softmax needs no chain.
        for j in range(k):
            for t in range(n):
                ratio[1, t] += z[j, t]
        for t in range(n):
            mass[1, t] /= ratio[1, t]
        for j in range(k + 1):
            for t in range(n):
                z[j, t] *= mass[1, t]
        return

    for j in range(k):
        for t in range(n):
            z[k, t] = 1.0  # The chance of being left out of a set one smaller.
        for b in range(1, top + 1):
            at = j * top + b - 1
            for t in range(n):
                before, total = ratio[b, t], ratio[b, t] + z[j, t]
                share = 1.0 / total
                take[at, t] = z[j, t] * share
                ratio[b, t] = total * z[k, t]
                z[k, t] = before * share
    if budget:  # Size b has weight in proportion to e_b.
        for t in range(n):
            log_sum, largest, total = 0.0, 0.0, 0.0
            for b in range(1, top + 1):
                log_sum += np.log(ratio[b, t]) + ratio[0, t]
                mass[b, t] = log_sum
                largest = log_sum if log_sum > largest else largest
            for b in range(1, top + 1):
                mass[b, t] = _exp(mass[b, t] - largest)
                total += mass[b, t]
            for b in range(1, top + 1):
                mass[b, t] *= mass[0, t] / (total + _exp(-largest))
    for j in range(k - 1, -1, -1):
        for t in range(n):
            z[j, t] = 0.0
        for b in range(1, top + 1):
            at = j * top + b - 1
            for t in range(n):
                flow = mass[b, t] * take[at, t]
                z[j, t] += flow
                mass[b, t] -= flow
                mass[b - 1, t] += flow
    for t in range(n):
        z[k, t] = 0.0
    for b in range(1, top + 1):
        for t in range(n):
            z[k, t] += mass[b, t] * b / zeros[t] if zeros[t] > 0 else 0.0


@njit(cache=True, **_FAST)
def sweep(
    theta: Floats,
    menu_ptr: Ints,
    menu: Ints,
    offered: Floats,
    row_ptr: Ints,
    context: Floats,
    size_ptr: Ints,
    sizes: Ints,
    weights: Floats,
    budget: bool,
    expected: Floats,
    rest: Floats,
    log_sums: Floats,
) -> None:
    """Add up Σ_t w_t P(tool in set) ψ_t, a tile of rows at a time.

    Offer o has offered[o] tools, of which menu[menu_ptr[o]:menu_ptr[o + 1]] are rows of theta, and
    the rows row_ptr[o]:row_ptr[o + 1] of context, largest sets first. Row t has weights on sizes,
    largest first, at size_ptr[t]:size_ptr[t + 1].

    expected[0] gets the sum for each row of theta, and rest[o] for one zero tool of an offer.
    expected[1], if there is one, gets the Hessian's diagonal; log_sums, unless empty, log e_b.
    """
    q = theta.shape[1]
    for o in range(len(offered)):
        live = np.empty(menu_ptr[o + 1] - menu_ptr[o], np.int64)
        blocks = np.empty((len(live) + 1, q))
        k = 0
        for at in range(menu_ptr[o], menu_ptr[o + 1]):
            nonzero = False
            for a in range(q):
                blocks[k, a] = theta[menu[at], a]
                nonzero |= blocks[k, a] != 0
            live[at - menu_ptr[o]] = k if nonzero else -1
            k += nonzero
        for a in range(q):
            blocks[k, a] = 0.0
        low = row_ptr[o]
        while low < row_ptr[o + 1]:
            top = sizes[size_ptr[low]]
            n = _CELLS // (k * top + q + 8) // 16 * 16 + 16
            n = n if low + n < row_ptr[o + 1] else row_ptr[o + 1] - low
            psi = context[low : low + n]
            mass, ratio = np.empty((top + 1, n)), np.empty((top + 1, n))
            zeros, whole = np.empty(n), np.empty(n)
            for b in range(top + 1):
                for t in range(n):
                    mass[b, t] = 0.0
            for t in range(n):
                zeros[t], whole[t] = offered[o] - k, 1e-300
                for at in range(size_ptr[low + t], size_ptr[low + t + 1]):
                    mass[0 if budget else sizes[at], t] = weights[at]
                    whole[t] += weights[at]
            z = np.dot(blocks[: k + 1], psi.T)
            include(z, zeros, mass, budget, ratio, np.empty((k * top, n)))
            for t in range(n if len(log_sums) else 0):
                for at in range(size_ptr[low + t], size_ptr[low + t + 1]):
                    log_sum = any_size = 0.0
                    for b in range(1, sizes[at] + 1):
                        log_sum += np.log(ratio[b, t]) + ratio[0, t]
                        any_size = np.logaddexp(any_size, log_sum)
                    log_sums[at] = any_size if budget else log_sum
            for moment in range(len(expected)):
                if moment:
                    squares = np.empty((n, q))
                    for t in range(n):
                        for a in range(q):
                            squares[t, a] = psi[t, a] * psi[t, a]
                    psi = squares
                    for j in range(k + 1):
                        for t in range(n):
                            z[j, t] *= 1.0 - z[j, t] / whole[t]
                sums = np.dot(z, psi)
                for i in range(len(live)):
                    for a in range(q):
                        expected[moment, menu[menu_ptr[o] + i], a] += sums[live[i], a]  # −1 is last
                for a in range(0 if moment else q):
                    rest[o, a] += sums[k, a]
            low += n


@njit(cache=True, nogil=True)
def first_alike(bits: Ints, offer: Ints, table: Ints, first: Ints) -> None:
    """Set first[t] to the first row with t's offer and bits; table is 2ⁿ > T times −1."""
    mask = len(table) - 1
    for t in range(len(bits)):
        key = offer[t]
        for a in range(bits.shape[1]):
            key = (key ^ (key >> 29) ^ bits[t, a] ^ (bits[t, a] >> 32)) * 0x2545F4914F6CDD1D
        slot = (key >> 24) & mask
        while table[slot] >= 0:
            same = offer[table[slot]] == offer[t]
            for a in range(bits.shape[1]):
                same &= bits[table[slot], a] == bits[t, a]
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = t
        first[t] = table[slot]
