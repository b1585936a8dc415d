"""Relations among numbers and times: equations and ordered pairs."""
