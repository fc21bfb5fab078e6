"""What any part may need in order to run: compiled code, threads, signals and progress."""
