"""The steps that every job takes, whatever its route: admit, run, number, describe."""
