"""The first step: what MODEL is, and the fixed source that it stands for."""
