"""The dialect's ops, and the helpers with which every stage builds and reads IR."""
