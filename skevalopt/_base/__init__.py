"""Input checks, label encoding, configuration, threads, random streams and progress."""
