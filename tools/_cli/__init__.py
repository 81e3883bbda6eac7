"""The subcommands of `berth`, and what they share."""
