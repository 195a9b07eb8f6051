"""The parts of `feedline.torch`. Nothing else imports them."""
