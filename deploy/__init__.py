"""Writing the files that install nodes on hosts, to be run later."""
