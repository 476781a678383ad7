"""What every process of the service needs from the operating system."""
