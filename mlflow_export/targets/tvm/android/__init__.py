"""What only the `android` target needs: the AAR, the emulator and phones."""
