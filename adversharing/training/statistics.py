"""Intervals for scores."""


def proportion_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    spread = 1.96**2 / count
    margin = (spread * share * (1 - share) + spread**2 / 4) ** 0.5
    return (share + spread / 2 - margin) / (1 + spread), (share + spread / 2 + margin) / (
        1 + spread
    )
