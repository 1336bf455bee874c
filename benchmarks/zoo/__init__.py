"""Small trained models of many kinds, and the table of which targets each reaches."""
