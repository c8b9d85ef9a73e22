"""The initializer's connections to nodes, and what to tell the user when one fails."""
