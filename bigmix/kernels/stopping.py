"""When a run of EM has converged. The general loop calls this as Python, and the compiled loop compiles it."""


def has_converged(gain: float, was_slow: bool, tol: float) -> bool:
    """Whether a run ends on a step that gained this much. `was_slow` says that the step before gained less than `tol`.

    With jumps, one small gain may be that of a poor jump, or of a plain step where a jump would gain much. So it takes
    two in a row, or one that is tiny. Plain EM stops at its first small gain, and always passes true for `was_slow`.
    """
    if was_slow:
        return abs(gain) < tol
    return abs(gain) < 1e-3 * tol
