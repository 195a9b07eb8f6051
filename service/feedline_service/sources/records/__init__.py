"""Files of protobuf records."""
