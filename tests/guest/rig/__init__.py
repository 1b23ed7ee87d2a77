"""A virtual machine (images, machine), and what the tests run in it (the other modules)."""
