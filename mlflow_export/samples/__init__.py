"""The rows that an export is checked on: read, made up, fitted to a signature, and stored."""
