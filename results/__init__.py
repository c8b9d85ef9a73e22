"""A frame's result: what it means (tasks/), and where it goes (sinks/, mqtt/)."""
