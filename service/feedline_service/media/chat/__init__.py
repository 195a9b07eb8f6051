"""Conversations, the templates that make text of them, and which of its tokens are learnt."""
