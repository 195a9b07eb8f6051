"""How a sample's values go to a user's function, and come back. Each library has its own way."""
