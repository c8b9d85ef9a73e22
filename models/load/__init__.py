"""From a name or a file to a Model. importer.py chooses the loader, and caches its result.

a file format         formats.py tells it apart; its reader or converter gets a file or folder
a model family        a file that builds its graph from weights, like resnet.py; see builtin.py
a place to download   a file like hub.py, which obeys `cached_only`
"""
