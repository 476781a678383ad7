"""The mathematics: arrays in, a frozen dataclass out."""
