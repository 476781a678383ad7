"""What an upload may grow to."""

from dataclasses import dataclass

from service.contract.problem import ProblemError

MAX_COLUMNS = 65536


@dataclass(frozen=True, slots=True)
class UploadLimits:
    max_bytes: int
    max_columns: int
    too_large: str = (
        "Unpacked, the upload is over the limit of {:,} bytes. Send fewer rows or columns, or "
        "raise --max-upload-bytes."
    )

    def check_bytes(self, size: int) -> None:
        """Refuse content of this size, once unpacked, if it is too much."""
        if size > self.max_bytes:
            raise ProblemError("upload_too_large", self.too_large.format(self.max_bytes), 413)

    def check_shape(self, rows: int, columns: int) -> None:
        """Every cell counts as a byte at least, even if the file does not spell it out."""
        self.check_columns(columns)
        self.check_bytes(rows * columns)

    def check_columns(self, count: int) -> None:
        check_columns(count, self.max_columns)


def check_columns(count: int, most: int) -> None:
    if count > most:
        raise ProblemError(
            "too_many_columns",
            f"The table has {count:,} columns, counting each element of a vector, and the limit "
            f"is {most:,}. Send fewer columns; if rows and columns are swapped, transpose it.",
        )


def empty_table() -> ProblemError:
    return ProblemError("empty_table", "The table has no rows of data. Send at least one.")


def unreadable_file(kind: str, reason: str) -> ProblemError:
    return ProblemError(
        "unreadable_file",
        f"The upload cannot be read as {kind}: {reason.rstrip('. ')}. Check the file, or say how "
        "to read it with `format`, `delimiter` or `encoding`.",
    )
