"""Entry points that take a camera's frames. Their C is in native/frames/."""
