"""What server and client must agree on, with no I/O; it may use only `_batch` and `_errors`."""
