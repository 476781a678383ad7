"""Takes a job, supervises the process that computes it, and records the outcome."""
