"""The public functions and classes that join the compiler to the runtime."""
