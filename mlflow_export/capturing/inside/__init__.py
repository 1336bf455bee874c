"""The part of `capture` that runs in the script's own process.

What is imported before the script starts uses the standard library alone, so that the script is
the first to import NumPy or a framework, with the settings that it chooses.
"""
