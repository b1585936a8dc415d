from synthgate.discovery.types.inference import discover_types as discover_types
