"""Quantities as people read them."""


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms"


def metric(name: str, value: float) -> str:
    return (
        f"{value:.1%}"
        if name in ("accuracy", "recall")
        else f"{value:.4g}"
        if abs(value) > 10
        else f"{value:.3f}"
    )
