"""Plants faults in the graphs of the zoo, and counts those that the default check refuses."""
