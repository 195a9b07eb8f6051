"""What travels between server and client. Nothing here does I/O."""
