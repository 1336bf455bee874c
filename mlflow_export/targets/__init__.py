"""One package a target. Each has `options.Options` and `convert.convert`; see `contract`."""
