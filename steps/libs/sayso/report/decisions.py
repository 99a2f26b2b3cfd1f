"""Formatting of the verifier's stage 5 error counts by simulated channel."""

type DecisionErrorCounts = dict[str, list[int]]  # [error count, attempt count] by error type

ERROR_TITLES = {
    "impostors_accepted": "Impostors accepted",
    "wrong_phrases_accepted": "Wrong phrases accepted",
    "users_rejected": "Users rejected",
    "enrolments_refused": "Enrollments refused",
}


def get_error_titles(channels: dict[str, DecisionErrorCounts]) -> dict[str, str]:
    """Return the title of each error type that was measured in any of `channels`."""
    return {
        error_type: title
        for error_type, title in ERROR_TITLES.items()
        if any(error_type in counts for counts in channels.values())
    }


def format_error_rate(counts: DecisionErrorCounts, error_type: str) -> str:
    if error_type not in counts:
        return "-"
    error_count, attempt_count = counts[error_type]
    return f"{100 * error_count / attempt_count:.1f}% of {attempt_count}"


def format_worst_channel(channels: dict[str, DecisionErrorCounts]) -> str:
    """Format the error rates of the channel with the highest FAR, breaking ties by the highest FRR."""

    def get_error_rates(name: str) -> list[float]:
        counts = (channels[name].get(error_type, [0, 1]) for error_type in ("impostors_accepted", "users_rejected"))
        return [error_count / attempt_count for error_count, attempt_count in counts]

    name = max(channels, key=get_error_rates)
    cells = (
        f"{title.lower()} {format_error_rate(channels[name], error_type)}"
        for error_type, title in get_error_titles(channels).items()
    )
    return f"'{name}': {', '.join(cells)}"
