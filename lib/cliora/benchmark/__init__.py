"""What ``cliora bench`` measures. The command is public; these modules are not."""
