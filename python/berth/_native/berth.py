"""The bindings hand out typed ops only if they can import a module named after the dialect."""
