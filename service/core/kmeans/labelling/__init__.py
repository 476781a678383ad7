"""The ways to find each row's nearest centre. All give the labels of float64 differences."""
