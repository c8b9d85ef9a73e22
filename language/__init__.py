"""Text on the initializer: from messages to token ids, and from token ids to a stream of text."""
