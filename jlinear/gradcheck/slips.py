"""The slip that a wrong gradient's pattern points to."""

import numpy as np


def likely_slip(
    claimed: np.ndarray, true: np.ndarray, error: np.ndarray, theta: np.ndarray | None, lengths: set[int]
) -> str:
    """One sentence. `lengths` are the numbers of rows that a mean may have divided by."""
    blur = error + 1e-3 * abs(true)
    wrong, gap = ~(abs(claimed - true) <= blur), claimed - true
    if not wrong.any() or not np.isfinite(blur).all():
        return "The difference is too small for finite differences to show a pattern."
    where = "" if np.all(wrong | (abs(true) <= blur)) else f" in {wrong.sum():,} of {len(wrong):,} entries"
    if not claimed[wrong].any():
        return f"It is zero{where}: a dropped term, or a parameter that it overlooks."
    factor = _common_ratio(claimed[wrong], true[wrong], blur[wrong])
    if factor is not None and abs(factor + 1) < 2e-3:
        return f"Its sign is flipped{where}."
    for m in sorted(lengths - {1}) if factor is not None else []:
        if factor is not None and abs(abs(factor) * m - 1) < 2e-3:
            return f"It is {factor:.4g} times the gradient{where}: a mean over {m} rows where f has a sum."
        if factor is not None and abs(abs(factor) / m - 1) < 2e-3:
            return f"It is {factor:.4g} times the gradient{where}: a sum over {m} rows where f has a mean."
    # One number is always a multiple of another, so a lone entry counts only if the factor is a plain one.
    if factor is not None and (wrong.sum() > 1 or abs(abs(np.log2(abs(factor))) - 1) < 2e-3):
        return f"It is off by a constant factor of {factor:.4g}{where}."
    if theta is not None and wrong.sum() > 1:
        for shape, penalty in [(theta, "theta"), (np.sign(theta), "sign(theta)")]:
            ratio = _common_ratio(gap[wrong], shape[wrong], 0 * gap[wrong])
            if ratio is not None:
                kind = "dropped" if ratio < 0 else "extra"
                return f"It is off by {ratio:.4g} × {penalty}{where}: a penalty term is {kind}."
    return f"The error{where} follows no simple pattern: look for a dropped term or chain-rule factor."


def _common_ratio(a: np.ndarray, b: np.ndarray, blur: np.ndarray) -> float | None:
    """The number c for which a = c b, if there is one."""
    if not np.all(abs(b) > blur):
        return None
    ratio = float(np.median(a / b))
    return ratio if ratio and np.all(abs(a / ratio - b) <= blur + 2e-3 * abs(b)) else None
