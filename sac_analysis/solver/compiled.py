"""How every kernel is compiled: serial, cached on disk, and without the interpreter's lock."""

from numba import njit

# Sums may be reordered so that loops vectorise. Infinities and NaN keep their meaning.
kernel = njit(  # type: ignore[call-overload]
    cache=True,
    nogil=True,
    error_model="numpy",
    fastmath={"contract", "nsz", "reassoc"},
    no_cfunc_wrapper=True,
)
