"""Readers and writers of other tools' formats.

Each format declares a `FormatSpec` beside its reader and writer, in FORMAT/spec.py or FORMAT_spec.py.
"""
