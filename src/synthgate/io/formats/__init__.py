"""One module for each file format. `synthgate.io.registry` lists them."""
