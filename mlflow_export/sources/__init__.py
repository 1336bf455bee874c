"""One adapter a framework (see `contract`), and the worker step that drives it (`step`)."""
