"""The colour of each cluster, the same in every plot and in the report."""

# Okabe and Ito's six, then four that stay apart from them under each kind of colour blindness.
COLORS: tuple[str, ...] = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#eecc66", "#882255", "#6b4c1e"),
)
NO_CLUSTER = "#c4c8cc"
INK = "#1f2933"
MUTED = "#5f6b76"
RULE = "#dde2e6"


def color_of(label: int) -> str:
    """Colours repeat after ten clusters, so plots also number them."""
    return NO_CLUSTER if label < 0 else COLORS[label % len(COLORS)]
