"""`bench`: the latency, throughput and size of a source and its exports."""
