"""This release of Layerline."""

VERSION = "0.1.0"
