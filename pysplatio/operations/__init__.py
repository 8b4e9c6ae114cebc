"""The public commands, one to a module. Each validates its options, and then calls the lower layers."""
