"""The `splatio` command line, which only parses arguments and prints results.

So that `--help` starts quickly, these modules import no heavy library: they reach the commands through the lazy
attributes of `pysplatio`, and quote the annotations that name one.
"""
