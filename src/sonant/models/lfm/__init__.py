"""Liquid AI's LFM2, LFM2.5 and LFM3 Audio, which read, write, speak and listen in one stream.

The families are `lfm2/` and `lfm3/`. The modules beside them hold what both share.
"""
