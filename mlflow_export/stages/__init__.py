"""The parts that `pipeline` puts together. They run in the calling process."""
