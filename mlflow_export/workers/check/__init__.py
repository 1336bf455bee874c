"""The checking worker: opens the written files afresh, with the runner that users get."""
