"""Sources that cut videos into samples."""
