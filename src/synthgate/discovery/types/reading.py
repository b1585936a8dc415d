from synthgate.discovery.types.exact import read_table as read_table
