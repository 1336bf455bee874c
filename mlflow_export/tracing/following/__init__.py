"""Runs users' code on stand-ins for its data, along every path that it can take."""
