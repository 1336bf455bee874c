"""Runs single operators through the targets, on ordinary and special values.

A framework's module makes a `probes.Probe` for each call of an operator. `running.judge_all` takes
them through a target, and `table.write_section` puts the verdicts into docs/coverage.md.
"""
