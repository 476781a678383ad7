"""One JSON object per line, on standard error."""

import logging

from pythonjsonlogger.orjson import OrjsonFormatter


def start_logging(level: str) -> None:
    # No line names these, and finding them out is a third of a line's cost.
    logging.logThreads = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(
        OrjsonFormatter(
            ["levelname", "name", "process", "message"],
            rename_fields={"levelname": "level", "name": "logger", "process": "pid"},
            timestamp="time",
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("service").setLevel(level.upper())
    # Docket prints a traceback for every poll during an outage, which the store reports itself.
    logging.getLogger("docket").setLevel(logging.CRITICAL)
