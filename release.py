"""This release of Layerline."""

VERSION = "0.2.0"
