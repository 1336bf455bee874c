"""Records a detector for `embed=postprocess`: on pictures, and with the candidates of each."""
