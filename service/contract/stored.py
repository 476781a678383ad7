"""The version of everything that is stored: records, tables and models."""

from service.contract.problem import ProblemError

FORMAT = 3


def require_known_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise ProblemError(
            "newer_format",
            f"This {what} is stored in format {found}, and this version of the service reads up "
            f"to {FORMAT}. Upgrade the service.",
            409,
        )
