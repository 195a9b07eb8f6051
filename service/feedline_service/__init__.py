"""Feedline's server. All of it is private: use the command line, HTTP or `feedline`."""
