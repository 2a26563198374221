"""The rules of a run of EM, for every model: how it accelerates, how it is judged, when it ends.

A cycle is two EM steps. It is followed by an extrapolation along them, and by an EM step from there
(SQUAREM: Varadhan and Roland, 2008). An extrapolation that lowers the objective is undone, and so
is a Newton step inside a component, which is then tried again shorter. So the objective recorded
for a run never falls.

A run ends when it has converged or collapsed, or when at its present rate it cannot catch up. It is
compared only with runs that began before it, so adding starts never takes a maximum away. Stopping
by the projected gain also keeps the runs that approach a boundary slowly.
"""

import numpy as np

from frmpy.compiled.jit import inner, jit, tiny_loops
from frmpy.compiled.layouts import (
    BEGINNING,
    BEST,
    CLOSING,
    CONVERGED,
    DEGENERATE,
    EXTRAPOLATED,
    FALLBACK,
    NARROW,
    NEXT,
    OPENING,
    REGULAR,
    ROWS_PER_DIMENSION,
    SPURIOUS,
    STEADY_GAIN,
    STOPPED,
    Flags,
    Floats,
    Gauges,
    Integers,
    Stopping,
)

# In narrowness. With gaps, rounding stalls a collapse onto the complete rows before the first.
_COLLAPSED, _STALLED = 1e-8, 1e-6
# Effective rows are fractions, so a class may fall this far short of the rows that it needs.
_SLACK = 0.5
_SHORTEST_STEP = 1e-3


@jit
def screen(
    units: Floats,
    rows: Floats,
    complete: Floats,
    narrowness: Floats,
    too_fine: Flags,
    rows_needed: Floats,
    responses: int,
    has_prior: bool,
    verdicts: Integers,
) -> None:
    """Worsen the verdicts (S,) by one component's `Diagnostics` (S, K).

    `units` and `complete` are the classes' units, and their rows that have every response.
    """
    tiny_loops()
    S, K = rows.shape
    for s in range(S):
        for k in range(K):
            verdict, spare = REGULAR, rows[s, k] - rows_needed[k]
            is_few = rows[s, k] < ROWS_PER_DIMENSION * (responses + 1)
            least = _STALLED if complete[s, k] < rows_needed[k] - _SLACK else _COLLAPSED
            if has_prior:  # which itself keeps classes from shrinking
                verdict = DEGENERATE if narrowness[s, k] == 0 else REGULAR
            elif narrowness[s, k] < least or spare < -_SLACK:
                verdict = DEGENERATE
            elif K > 1 and (too_fine[s, k] or spare < _SLACK):
                verdict = SPURIOUS  # with no row to spare, a class merely repeats its rows
            elif K > 1 and is_few and (narrowness[s, k] < NARROW or units[s, k] < 1 + _SLACK):
                verdict = SPURIOUS
            verdicts[s] = max(verdicts[s], verdict)


@inner
def copy(source: Floats, target: Floats) -> None:
    """Copy a vector, in far less code than numba's slice assignment compiles to."""
    for i in range(len(source)):
        target[i] = source[i]


@inner
def _extrapolate(run: Gauges, trail: Floats, image: Floats) -> None:
    """Close a cycle that went from the beginning, through the next state, to its image."""
    speed = bend = 0.0
    for i in range(len(image)):
        velocity = trail[NEXT, i] - trail[BEGINNING, i]
        speed += velocity**2
        bend += (image[i] - trail[NEXT, i] - velocity) ** 2
    length = min(np.sqrt(speed / bend), run.longest) if speed > bend else 1.0
    run.longest = max(run.longest, 4 * length)
    run.phase, run.has_jumped = EXTRAPOLATED if length > 1 else OPENING, False
    for i in range(len(image)):
        beginning, middle = trail[BEGINNING, i], trail[NEXT, i]
        velocity, acceleration = middle - beginning, image[i] - 2 * middle + beginning
        trail[BEST, i], trail[FALLBACK, i] = middle, image[i]
        trail[NEXT, i] = beginning + length * (2 * velocity + length * acceleration)


@inner
def _retreat(run: Gauges, trail: Floats, verdict: int) -> None:
    """Deal with a cycle that fell or collapsed."""
    tiny_loops()
    if run.has_jumped:  # the extrapolation may be to blame
        copy(trail[FALLBACK], trail[NEXT])
    elif verdict == DEGENERATE or not abs(run.objective) < np.inf:
        run.verdict = DEGENERATE
    else:  # a Newton step overshot
        copy(trail[BEST], trail[NEXT])
        run.share /= 4
        if run.share < _SHORTEST_STEP:
            run.gain = 0.0
    run.phase, run.has_jumped, run.longest = OPENING, False, 1.0


@jit
def take_step(
    gauges: Gauges,
    trails: Floats,
    sizes: Floats,
    which: Integers,
    objectives: Floats,
    images: Floats,
    verdicts: Integers,
    counts: Floats,
    stopping: Stopping,
) -> None:
    """Move some runs on, given an EM step from the next state of each.

    Parameters
    ----------
    gauges, trails, sizes : (R,), (R, 4, K M) and (R, K) ndarray
        Of all the runs. `sizes` gets the classes' effective units at the best state.
    which : (S,) ndarray
        The runs that took the step, in ascending order.
    objectives, verdicts, counts : (S,), (S,) and (S, K) ndarray
        From the E-step. The last two are read only for a run that is `CLOSING` a cycle.
    images : (S, K M) ndarray
        From the M-step.
    """
    tiny_loops()
    standard = -np.inf  # of the earlier runs that are still under way
    for s in range(len(which)):
        run, trail, objective, image = gauges[which[s]], trails[which[s]], objectives[s], images[s]
        if run.phase == EXTRAPOLATED:
            # This state may lie outside the model, but its image never does.
            run.phase, run.has_jumped = OPENING, objective >= run.objective
            copy(image if run.has_jumped else trail[FALLBACK], trail[NEXT])
            if not run.has_jumped:
                run.longest = max(run.longest / 8, 2.0)
        elif run.phase == OPENING:
            if not run.cycles:
                run.objective = objective
                copy(trail[NEXT], trail[BEST])
            run.phase, run.opening = CLOSING, objective
            copy(trail[NEXT], trail[BEGINNING])
            copy(image, trail[NEXT])
        else:
            noise, previous = 1e-12 * (abs(objective) + counts[s, 0]), run.objective
            has_risen = objective >= run.opening - noise and objective >= previous - noise
            if has_risen and verdicts[s] != DEGENERATE:
                run.objective, run.verdict = objective, verdicts[s]
                run.gain, run.share = (objective - run.opening) / run.share, min(2 * run.share, 1.0)
                copy(counts[s], sizes[which[s]])
                _extrapolate(run, trail, image)
            else:
                _retreat(run, trail, verdicts[s])
            run.cycles += 1
            span = stopping.horizon * run.cycles
            run.prospect = (1 + 3 * span) * run.gain
            if run.verdict != DEGENERATE and run.prospect < stopping.tolerance:
                run.phase = CONVERGED
            else:
                run.prospect = max(run.prospect, span * (run.objective - previous))
                is_hopeless = (
                    run.objective + run.prospect < max(run.bar, standard) - stopping.margin
                )
                # Beside an accepted maximum, a run that is settling on a spurious one is of no use.
                is_settling = run.gain < STEADY_GAIN and run.bar > -np.inf
                is_hopeless |= is_settling and run.verdict > max(stopping.worst, REGULAR)
                if is_hopeless or run.verdict == DEGENERATE or run.cycles >= stopping.cycles:
                    run.phase = STOPPED
        run.is_steady = run.verdict <= stopping.worst and run.gain < STEADY_GAIN
        if run.is_steady:
            standard = max(standard, run.objective)
            for later in range(which[s] + 1, len(gauges) if run.phase >= STOPPED else 0):
                gauges[later].bar = max(gauges[later].bar, run.objective)
