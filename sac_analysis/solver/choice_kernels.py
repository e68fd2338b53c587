"""Compiled loops of the choice loss.

A table z has a column for each of n rows of the problem, so that loops run along the rows. It has
a line for each of k scored tools, −∞ where one is not on offer, and a last line that stands for
each of a row's ``zeros`` tools that score 0.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver.compiled import kernel

_FLOOR = -600.0  # exp stops here, well short of underflow.
_NEVER = -1e200  # The log of zero, but safe to subtract from itself.
_TAYLOR = tuple(1 / math.factorial(n) for n in range(11, -1, -1))


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2ⁿ, from a float whose last bits hold n + 1023."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(types.int64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), arguments[0].type)

    return types.float64(types.float64), build


@njit(fastmath={"contract"})  # Reordering these sums would undo the rounding.
def _exp(x: float) -> float:
    """exp on [_FLOOR, 0] to 14 digits. Unlike a call to libm, it lets a loop vectorise."""
    x = x if x > _FLOOR else _FLOOR
    rounded = x * 1.4426950408889634 + (2.0**52 + 1023)
    r = x - (rounded - (2.0**52 + 1023)) * 0.6931471805599453
    total = 0.0
    for coefficient in _TAYLOR:
        total = total * r + coefficient
    return total * _power_of_two(rounded)  # type: ignore[call-arg]


@kernel
def forward(z: Floats, zeros: Floats, ratio: Floats, take: Floats) -> bool:
    """Let the tools join one at a time, beginning with all the zero tools.

    z becomes odds against each row's best score, ratio[0]. ratio[b] is e_b / e_(b−1) of those odds,
    and take[j, b − 1] the chance that tool j is in a set of b tools drawn from those up to j.
    Neither overflows, whatever the size of set. Softmax needs no take, which is then empty.
    Returns False, with z unchanged, if the scores are too far apart for that.
    """
    (k, top, n), far = take.shape, 0
    for t in range(n):
        ratio[0, t] = z[k, t] = 0.0 if zeros[t] > 0 else -np.inf
    for j in range(k):
        for t in range(n):
            ratio[0, t] = z[j, t] if z[j, t] > ratio[0, t] else ratio[0, t]
    for j in range(k + 1 if top else 0):
        for t in range(n):
            far += (z[j, t] - ratio[0, t] < _FLOOR) & (z[j, t] > -np.inf)
    if far:
        return False
    for j in range(k + 1):
        for t in range(n):
            z[j, t] = _exp(z[j, t] - ratio[0, t])
    for b in range(1, len(ratio)):
        for t in range(n):
            ratio[b, t] = z[k, t] * (zeros[t] - b + 1) / b if zeros[t] >= b else 0.0
    for j in range(k):
        for t in range(0 if top else n):
            ratio[1, t] += z[j, t]
        for b in range(1, top + 1):
            for t in range(n):
                before, total = ratio[b, t], ratio[b, t] + z[j, t]
                share = 1.0 / total
                take[j, b - 1, t] = z[j, t] * share
                ratio[b, t] = total * z[k, t] if b > 1 else total
                z[k, t] = before * share  # The chance of being left out, for the next size.
    return True


@kernel
def forward_in_logs(z: Floats, zeros: Floats, ratio: Floats, take: Floats) -> None:
    """`forward` from scores, giving the ratios' logarithms: slower, but for any range of scores."""
    k, top, n = take.shape
    for t in range(n):
        for b in range(1, top + 1):
            ratio[b, t] = np.log((zeros[t] - b + 1) / b) if zeros[t] >= b else _NEVER
        for j in range(k):
            score, left_out = max(z[j, t], _NEVER), 0.0
            for b in range(1, top + 1):
                before, total = ratio[b, t], np.logaddexp(ratio[b, t], score)
                take[j, b - 1, t] = np.exp(score - total)
                ratio[b, t], left_out = total + left_out, before - total


@kernel
def backward(
    z: Floats,
    zeros: Floats,
    ratio: Floats,
    take: Floats,
    mass: Floats,
    terms: Floats,
    trace: Floats,
) -> None:
    """Let the weight w on each size flow back through `forward`'s chances, so that z becomes w P.

    terms is each row's 1 / w and ‖ψ‖²; trace[j] gains Σ_t w P (1 − P) ‖ψ‖². ratio is used up.
    """
    k, top, n = take.shape
    for b in range(1, top + 1):
        for t in range(n):
            ratio[b, t] = mass[b, t]
    for j in range(k - 1, -1, -1):
        for b in range(1, top + 1):
            for t in range(n):
                flow = ratio[b, t] * take[j, b - 1, t]
                z[j, t] = z[j, t] + flow if b > 1 else flow
                ratio[b, t] -= flow
                ratio[b - 1, t] += flow
    for b in range(1, top + 1):
        for t in range(n):
            flow = ratio[b, t] * b / zeros[t] if zeros[t] > 0 else 0.0
            z[k, t] = z[k, t] + flow if b > 1 else flow
    for t in range(n):
        ratio[0, t] = 1.0 if top else mass[1, t] / (ratio[1, t] + 1e-300)
    for j in range(k + 1):
        total = 0.0
        for t in range(n):
            z[j, t] = chance = z[j, t] * ratio[0, t]
            total += chance * (1 - chance * terms[0, t]) * terms[1, t]
        trace[j] += total


@kernel
def pack(theta: Floats, lines: Ints, scored: Floats, sources: Ints) -> int:
    """Copy those of theta's ``lines`` that are not zero to scored, then a zero block; count them.

    sources gets each line's row of scored. The last line is a zero tool's, and is not in theta.
    """
    k = 0
    for i in range(len(lines)):
        nonzero = False
        for a in range(theta.shape[1]):
            scored[k, a] = theta[lines[i], a] if i + 1 < len(lines) else 0.0
            nonzero |= scored[k, a] != 0
        sources[i] = k if nonzero else -1
        k += nonzero
    return k


@kernel
def unpack(
    main: Floats, trace: Floats, lines: Ints, sources: Ints, to_main: Floats, to_trace: Floats
) -> None:
    """Add the sums for `pack`'s rows to each of the lines that they stand for."""
    for i in range(len(lines)):
        line, source = lines[i], sources[i]
        to_trace[line] += trace[source]
        for a in range(main.shape[1]):
            to_main[line, a] += main[source, a]


@kernel
def gather(blocks: Floats, lines: Ints, context: Floats, z: Floats) -> None:
    """z[j, t] = ⟨blocks[lines[j, t]], ψ_t⟩ above z's last line, and −∞ where lines is negative."""
    for j in range(len(z) - 1):
        for t in range(len(context)):
            line, total = lines[j, t], 0.0
            for a in range(context.shape[1] if line >= 0 else 0):
                total += blocks[line, a] * context[t, a]
            z[j, t] = total if line >= 0 else -np.inf


@kernel
def scatter(
    z: Floats, lines: Ints, features: Floats, terms: Floats, main: Floats, trace: Floats
) -> None:
    """main[lines[j, t]] += z[j, t] features[t], and trace as in `backward`, but line by line."""
    for j in range(len(z)):
        for t in range(len(features)):
            line, value = lines[j, t], z[j, t]
            if line >= 0:
                trace[line] += value * (1 - value * terms[0, t]) * terms[1, t]
                for a in range(features.shape[1]):
                    main[line, a] += value * features[t, a]


@kernel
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
