"""Users' tables and arrays: columns, row hashes, duplicate rows and validation splits."""
