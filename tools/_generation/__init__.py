"""What `berth generate` needs besides a session: the files of a folder, and the loop."""
