"""A fuzzer for every reader: `samples` writes valid files, `mutations` corrupts them, `campaign` loads them."""
