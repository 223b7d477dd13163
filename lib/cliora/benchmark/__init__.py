"""What ``cliora bench`` and ``cliora check`` measure. The commands are public; these modules are not."""
