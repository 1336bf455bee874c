"""torch and TensorFlow inside followed code.

Calls on tensors are only recorded. Where a tensor becomes an array again, the calls that lead to it
are converted together by the framework's own source, and that graph is spliced in.
"""
