"""The `clustering-service` command. Each subcommand imports its code only when it runs."""

from typing import Any

import click

from service.cli import options
from service.cli.run.command import Algorithms


@click.group()
@click.version_option(package_name="clustering-service")
def main() -> None:
    """Upload a table, and get its clusters by job id."""


@main.command()
@options.serve
@options.api
@options.worker
@options.store(required=False)
def serve(**flags: Any) -> None:
    """Run the API, workers and an embedded server.

    With --redis-url, that Redis is used instead of an embedded one.
    """
    from service.cli.serve import serve

    serve(flags)


@main.command()
@options.store(required=True)
@options.api
def api(**flags: Any) -> None:
    """Run the API alone."""
    from service.cli.processes import bind, run_api

    run_api(flags, bind(flags))


@main.command()
@options.store(required=True)
@options.worker
@options.health_file
def worker(**flags: Any) -> None:
    """Run one worker."""
    from service.cli.processes import run_worker

    run_worker(flags)


@main.group(cls=Algorithms, subcommand_metavar="ALGORITHM FILE [OPTIONS]")
def run() -> None:
    """Cluster a file, and print what was found.

    Without --url, a temporary service does the job.
    """


@main.command()
def openapi() -> None:
    """Print the OpenAPI description of the API."""
    from service.api.app import describe

    click.echo(describe())
