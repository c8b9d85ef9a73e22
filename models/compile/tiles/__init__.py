"""Splitting roles by the rows of the picture.

    x[0:9]  -> conv -> conv -> y[0:7]      with y[7:8] from below -> conv -> z[0:7]
    x[5:14] -> conv -> conv -> y[7:14]     with y[6:7] from above -> conv -> z[7:14]
    '------------ one role ----------'     '------------- the next role -------------'

The tiles of a role share out the rows of each tensor that leaves it. Working back from those, a
tile computes whatever rows it needs, so its borders overlap its neighbours'. Whoever reads such a
tensor gets just the rows it wants, each from the tile that has that share.
"""
